{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "loopguard.name" . }}
  labels: {{ merge (include "loopguard.labels" . | fromYaml) .Values.podMonitor.labels | toJson }}
spec:
  selector:
    matchLabels: {{- include "loopguard.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: admin
      {{- if .Values.podMonitor.sendToken }}
      authorization:
        credentials: {name: {{ .Values.existingSecret | quote }}, key: LOOPGUARD_METRICS_TOKEN}
      {{- end }}
{{- end }}
