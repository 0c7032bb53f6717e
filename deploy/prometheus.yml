global:
  scrape_interval: 5s

scrape_configs:
  - job_name: stream-app
    static_configs:
      - targets: ["worker:6066"]
