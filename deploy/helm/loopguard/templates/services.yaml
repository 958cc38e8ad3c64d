apiVersion: v1
kind: Service
metadata:
  name: {{ include "loopguard.name" . }}
  labels: {{- include "loopguard.labels" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "loopguard.selector" . | nindent 4 }}
  ports:
    - {name: agents, port: {{ .Values.service.port }}, targetPort: agents}
---
# Apart, so that exposing the agents' port does not expose this one.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "loopguard.name" . }}-admin
  labels: {{- include "loopguard.labels" . | nindent 4 }}
spec:
  selector: {{- include "loopguard.selector" . | nindent 4 }}
  ports:
    - {name: admin, port: {{ .Values.service.adminPort }}, targetPort: admin}
