apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "loopguard.name" . }}
  labels: {{- include "loopguard.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "loopguard.selector" . | nindent 6 }}
