apiVersion: 1
providers:
  - name: hedgerow
    type: file
    options:
      path: /etc/grafana/dashboards
