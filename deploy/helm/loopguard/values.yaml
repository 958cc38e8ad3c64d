replicas: 3

image:
  # Build deploy/Dockerfile, and push it to a registry of your own.
  repository: ""
  tag: ""  # the chart's appVersion, if empty
  pullPolicy: IfNotPresent
  pullSecrets: []

# A Secret whose keys become variables. It must hold LOOPGUARD_DATABASE, a postgresql:// URL, and
# LOOPGUARD_ADMIN_TOKEN. Put provider keys and LOOPGUARD_WEBHOOK there too.
existingSecret: loopguard

# loopguard.toml. A change reaches running pods without a restart.
config: |
  [session]
  max_usd = 5

# How long calls in flight may take to finish when a pod is stopped.
drainSeconds: 600

# Calls that a pod could not enter before it stopped, because the database was down, wait on this
# volume for the pod's successor. Without it their holds are charged as estimates.
spool:
  persistent: true
  storageClass: ""  # the cluster's default, if empty
  size: 1Gi

# For a cloud's pod identity, as aws_sign uses. Name an account of yours, or have one created.
serviceAccount:
  create: false
  name: ""
  annotations: {}

service:
  type: ClusterIP
  port: 4747
  adminPort: 4748

# Needs the Prometheus operator. Without it, the pods have prometheus.io annotations.
podMonitor:
  enabled: false
  sendToken: false  # true if the Secret has LOOPGUARD_METRICS_TOKEN, which /metrics then asks for
  labels: {}

resources:
  requests: {cpu: 250m, memory: 256Mi}
  limits: {memory: 1Gi}

env: []
podAnnotations: {}
nodeSelector: {}
tolerations: []
