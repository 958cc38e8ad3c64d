"""Where events go: the log, Prometheus and the webhook."""
