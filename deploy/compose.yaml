# Secrets come from .env in this folder. See docs/deploy.md.
name: loopguard

services:
  loopguard:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      LOOPGUARD_CONFIG: /etc/loopguard/loopguard.toml
      LOOPGUARD_DATABASE: postgresql://loopguard@postgres/loopguard
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
      LOOPGUARD_ADMIN_TOKEN: ${LOOPGUARD_ADMIN_TOKEN:?set it in deploy/.env}
      LOOPGUARD_WEBHOOK: ${LOOPGUARD_WEBHOOK:-}
      LOOPGUARD_WEBHOOK_SECRET: ${LOOPGUARD_WEBHOOK_SECRET:-}
      OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:-}
      ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:-}
      OPENAI_API_KEY: ${OPENAI_API_KEY:-}
      GEMINI_API_KEY: ${GEMINI_API_KEY:-}
    ports:
      - 127.0.0.1:4747:4747
      - 127.0.0.1:4748:4748
    volumes:
      # The folder, since a mounted file does not follow an editor that saves by renaming.
      - ./config:/etc/loopguard:ro
      - loopguard:/data
    read_only: true
    cap_drop: [ALL]
    # Calls in flight get ten minutes to finish.
    stop_grace_period: 620s
    restart: unless-stopped
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:17-alpine
    environment:
      POSTGRES_USER: loopguard
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that sets a new database up listens only on its socket.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, loopguard]
      interval: 2s
      retries: 30
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in deploy/.env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/spend.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    restart: unless-stopped

volumes:
  loopguard:
  postgres:
  prometheus:
  grafana:
