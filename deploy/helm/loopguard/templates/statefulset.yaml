# Not a Deployment: each pod needs a volume that its successor gets, for the spool.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "loopguard.name" . }}
  labels: {{- include "loopguard.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ include "loopguard.name" . }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "loopguard.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "loopguard.labels" . | nindent 8 }}
      {{- $scrape := ternary dict (dict "prometheus.io/scrape" "true" "prometheus.io/port" "4748") .Values.podMonitor.enabled }}
      annotations: {{ merge dict .Values.podAnnotations $scrape | toJson }}
    spec:
      {{- with include "loopguard.serviceAccount" . }}
      serviceAccountName: {{ . | quote }}
      {{- end }}
      # A cloud's pod identity mounts a token of its own.
      automountServiceAccountToken: false
      # Kubernetes would set variables such as LOOPGUARD_PORT, which are also our settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 30 }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "loopguard.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: loopguard
          image: "{{ required "Set image.repository to where you pushed deploy/Dockerfile's image" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          envFrom:
            - secretRef: {name: {{ .Values.existingSecret | quote }}}
          env:
            # Named singly, so that no pod starts with a ledger or a token of its own.
            {{- range list "LOOPGUARD_DATABASE" "LOOPGUARD_ADMIN_TOKEN" }}
            - name: {{ . }}
              valueFrom:
                secretKeyRef: {name: {{ $.Values.existingSecret | quote }}, key: {{ . }}}
            {{- end }}
            - {name: LOOPGUARD_CONFIG, value: /etc/loopguard/loopguard.toml}
            - {name: LOOPGUARD_DRAIN_TIMEOUT, value: "{{ int .Values.drainSeconds }}"}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: agents, containerPort: 4747}
            - {name: admin, containerPort: 4748}
          # Only the start waits for the database. If readiness did, an outage would take every pod
          # out of the Service, and with them uncapped calls and the 503 that tells agents to retry.
          startupProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # So that the Service has stopped sending calls here before the port closes.
            preStop:
              exec: {command: [sleep, "5"]}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/loopguard, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - name: config
          configMap: {name: {{ include "loopguard.name" . }}}
  {{- if .Values.spool.persistent }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.spool.storageClass }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.spool.size | quote }}}
  {{- else }}
        - name: data
          emptyDir: {}
  {{- end }}
