# Scrapes a centre on the same host. For one elsewhere, change the target and give its token.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: sensed
    static_configs:
      - targets: ["127.0.0.1:9555"]
    # authorization:
    #   credentials_file: /etc/prometheus/sensed-token
