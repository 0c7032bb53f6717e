global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - rules.yml

scrape_configs:
  - job_name: stream-app
    # With `http_token` set, add: authorization: {credentials_file: /path/to/token}
    static_configs:
      - targets: ["worker:6066"]
