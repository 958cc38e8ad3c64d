{{- define "loopguard.name" -}}
{{- ternary .Release.Name (printf "%s-loopguard" .Release.Name) (contains "loopguard" .Release.Name) | trunc 57 | trimSuffix "-" -}}
{{- end }}

{{- define "loopguard.selector" -}}
app.kubernetes.io/name: loopguard
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "loopguard.labels" -}}
{{ include "loopguard.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "loopguard.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (ternary (include "loopguard.name" .) "" .Values.serviceAccount.create) -}}
{{- end }}
