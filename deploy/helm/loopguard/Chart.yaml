apiVersion: v2
name: loopguard
description: A circuit breaker for AI agents, which stops loops and holds spend under a cap
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
