# Scrapes the node on this host. Make its key with an agent that does nothing else:
#
#   meshnode agents register --agent-id prometheus
#   meshnode agents token --agent-id prometheus >meshnode.key
#
# A key works only on the node that made it, so each node needs a job of its own. The rules take
# every job whose name starts with meshnode.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: meshnode
    authorization:
      credentials_file: meshnode.key
    static_configs:
      - targets: ["127.0.0.1:9078"]
