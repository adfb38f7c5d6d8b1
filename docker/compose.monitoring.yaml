# Prometheus, and Grafana on http://127.0.0.1:3000. Add this file to any of the others with a second -f.
name: llmload

services:
  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - metrics:/prometheus

  grafana:
    image: grafana/grafana:11.6.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      # Read-only and with no accounts, so there is no default password to forget.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/llmload.json
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/llmload.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/llmload.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/llmload.json:ro
    depends_on: [prometheus]

volumes:
  metrics:
