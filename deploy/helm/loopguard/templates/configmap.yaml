apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "loopguard.name" . }}
  labels: {{- include "loopguard.labels" . | nindent 4 }}
data:
  loopguard.toml: {{ .Values.config | toJson }}
