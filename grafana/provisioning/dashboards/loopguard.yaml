apiVersion: 1
providers:
  - name: loopguard
    folder: LoopGuard
    type: file
    options:
      path: /etc/grafana/dashboards
