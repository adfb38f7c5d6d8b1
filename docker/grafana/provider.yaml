apiVersion: 1
providers:
  - name: llmload
    type: file
    options: {path: /etc/grafana/dashboards}
