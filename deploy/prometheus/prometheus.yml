# The rules and the dashboard expect the job to be called iacp. With several overlays, give each
# its own value of the label `overlay`.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: iacp
    static_configs:
      - targets: ["127.0.0.1:4780"] # Each node's api.listen.
        labels:
          overlay: default
