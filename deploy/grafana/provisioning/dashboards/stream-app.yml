apiVersion: 1
providers:
  - name: stream-app
    type: file
    options:
      path: /etc/grafana/dashboards
