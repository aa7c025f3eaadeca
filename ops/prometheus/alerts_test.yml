# In each case, instance a has the symptom and b comes close.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - series: up{job="meshnode",instance="a"}
        values: 1x4 0x30
      - series: up{job="meshnode",instance="b"}
        values: 1x4 0 1x30
      - series: up{job="other",instance="c"}
        values: 0x30
    alert_rule_test:
      - {alertname: MeshnodeDown, eval_time: 6m}
      - alertname: MeshnodeDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: meshnode, instance: a, severity: critical}
            exp_annotations:
              summary: "a does not answer, or refuses the API key."
              runbook: docs/runbook.md#the-node-is-down

  - interval: 1m
    input_series:
      - series: process_start_time_seconds{job="meshnode",instance="a"}
        values: 0 0 120 120 240 240 360x10
      - series: process_start_time_seconds{job="meshnode",instance="b"}
        values: 0 0 120x20
    alert_rule_test:
      - {alertname: MeshnodeRestarting, eval_time: 5m}
      - alertname: MeshnodeRestarting
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: meshnode, instance: a, severity: warning}
            exp_annotations:
              summary: "a keeps restarting."
              runbook: docs/runbook.md#the-node-is-down

  - interval: 1m
    input_series:
      - series: meshnode_write_failures_total{job="meshnode",instance="a",kind="message"}
        values: 0x4 1x30
      - series: meshnode_write_failures_total{job="meshnode",instance="b",kind="message"}
        values: 3x30
    alert_rule_test:
      - {alertname: MeshnodeWritesFail, eval_time: 4m}
      - alertname: MeshnodeWritesFail
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: meshnode, instance: a, severity: critical}
            exp_annotations:
              summary: "a cannot write to its store."
              runbook: docs/runbook.md#the-disk-is-full

  - interval: 1m
    input_series:
      - series: meshnode_quorum_misses_total{job="meshnode",instance="a",kind="message"}
        values: 0+1x30
      - series: meshnode_quorum_misses_total{job="meshnode",instance="b",kind="message"}
        values: 0 1x30
    alert_rule_test:
      - {alertname: MeshnodeQuorumMissed, eval_time: 9m}
      - alertname: MeshnodeQuorumMissed
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: meshnode, instance: a, severity: warning}
            exp_annotations:
              summary: "Writes on a keep missing their quorum."
              runbook: docs/runbook.md#quorum-is-missed

  - interval: 1m
    input_series:
      - series: meshnode_unreplicated_entries{job="meshnode",instance="a"}
        values: 5x30
      - series: meshnode_unreplicated_entries{job="meshnode",instance="b"}
        values: 5x5 0 5x5 0x20
    alert_rule_test:
      - {alertname: MeshnodeUnreplicated, eval_time: 9m}
      - alertname: MeshnodeUnreplicated
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: meshnode, instance: a, severity: critical}
            exp_annotations:
              summary: "a has entries that too few nodes hold."
              runbook: docs/runbook.md#quorum-is-missed

  - interval: 1m
    input_series:
      - series: meshnode_disk_free_bytes{job="meshnode",instance="a"}
        values: 1000000000x30
      - series: meshnode_disk_free_bytes{job="meshnode",instance="b"}
        values: 2000000000x30
    alert_rule_test:
      - {alertname: MeshnodeDiskLow, eval_time: 4m}
      - alertname: MeshnodeDiskLow
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: meshnode, instance: a, severity: warning}
            exp_annotations:
              summary: "a has less than 1 GiB of disk left."
              runbook: docs/runbook.md#the-disk-is-full

  - interval: 1m
    input_series:
      - series: meshnode_peer_reachable{job="meshnode",instance="a",peer="c"}
        values: 0x30
      - series: meshnode_peer_reachable{job="meshnode",instance="b",peer="c"}
        values: 0x10 1x20
    alert_rule_test:
      - {alertname: MeshnodePeerDown, eval_time: 14m}
      - alertname: MeshnodePeerDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: meshnode, instance: a, peer: c, severity: warning}
            exp_annotations:
              summary: "a cannot reach c."
              runbook: docs/runbook.md#a-peer-is-down

  - interval: 1m
    input_series:
      - series: meshnode_peer_lag_entries{job="meshnode",instance="a",peer="c"}
        values: 2000+10x30
      - series: meshnode_peer_lag_entries{job="meshnode",instance="b",peer="c"}
        values: 9000-100x30
      - series: meshnode_peer_connected{job="meshnode",instance="a",peer="c"}
        values: 1x30
      - series: meshnode_peer_connected{job="meshnode",instance="b",peer="c"}
        values: 1x30
    alert_rule_test:
      - {alertname: MeshnodePeerBehind, eval_time: 9m}
      - alertname: MeshnodePeerBehind
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: meshnode, instance: a, peer: c, severity: warning}
            exp_annotations:
              summary: "c is linked with a, but does not catch up."
              runbook: docs/runbook.md#a-node-lags

  - interval: 1m
    input_series:
      - series: meshnode_write_seconds_bucket{job="meshnode",instance="a",kind="message",le="0.5"}
        values: 0+5x30
      - series: meshnode_write_seconds_bucket{job="meshnode",instance="b",kind="message",le="0.5"}
        values: 0+10x30
      - series: meshnode_write_seconds_bucket{job="meshnode",instance="a",kind="message",le="1.0"}
        values: 0+10x30
      - series: meshnode_write_seconds_bucket{job="meshnode",instance="b",kind="message",le="1.0"}
        values: 0+10x30
      - series: meshnode_write_seconds_bucket{job="meshnode",instance="a",kind="message",le="+Inf"}
        values: 0+10x30
      - series: meshnode_write_seconds_bucket{job="meshnode",instance="b",kind="message",le="+Inf"}
        values: 0+10x30
    alert_rule_test:
      - {alertname: MeshnodeWritesSlow, eval_time: 14m}
      - alertname: MeshnodeWritesSlow
        eval_time: 17m
        exp_alerts:
          - exp_labels: {job: meshnode, instance: a, severity: warning}
            exp_annotations:
              summary: "A tenth of the writes on a take over half a second."
              runbook: docs/runbook.md#a-node-lags

  - interval: 1m
    input_series:
      - series: meshnode_held_entries{job="meshnode",instance="a"}
        values: 0x4 2x30
      - series: meshnode_held_entries{job="meshnode",instance="b"}
        values: 7x35
    alert_rule_test:
      - {alertname: MeshnodeEntriesHeld, eval_time: 9m}
      - alertname: MeshnodeEntriesHeld
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: meshnode, instance: a, severity: warning}
            exp_annotations:
              summary: "a holds new entries that it does not admit."
              runbook: docs/runbook.md#entries-are-held

  - interval: 1m
    input_series:
      - series: meshnode_oldest_unread_seconds{job="meshnode",instance="a"}
        values: 3400+60x30
      - series: meshnode_oldest_unread_seconds{job="meshnode",instance="b"}
        values: 0+60x30
    alert_rule_test:
      - {alertname: MeshnodeMailUnread, eval_time: 8m}
      - alertname: MeshnodeMailUnread
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: meshnode, instance: a, severity: warning}
            exp_annotations:
              summary: "Mail on a has been unread for over an hour."
              runbook: docs/runbook.md#it-said-sent-and-nobody-saw-it

  - interval: 1m
    input_series:
      - series: meshnode_store_writable{job="meshnode",instance="a"}
        values: 1 1 0x5 1x10
      - series: meshnode_internal_errors_total{job="meshnode",instance="a"}
        values: 0x4 1x20
    alert_rule_test:
      - {alertname: MeshnodeStoreUnwritable, eval_time: 2m}
      - alertname: MeshnodeStoreUnwritable
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: meshnode, instance: a, severity: critical}
            exp_annotations:
              summary: "a stores no new mail or memories."
              runbook: docs/runbook.md#the-disk-is-full
      - {alertname: MeshnodeInternalErrors, eval_time: 4m}
      - alertname: MeshnodeInternalErrors
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: meshnode, instance: a, severity: warning}
            exp_annotations:
              summary: "A part of a has failed. `meshnode status` says which."
              runbook: docs/runbook.md#doctor
      - {alertname: MeshnodeInternalErrors, eval_time: 20m}

  - interval: 1m
    input_series:
      - series: meshnode_alerts{job="meshnode",instance="a"}
        values: 1x30
      - series: meshnode_alerts{job="meshnode",instance="b"}
        values: 0x30
    alert_rule_test:
      - {alertname: MeshnodeNeedsAttention, eval_time: 4m}
      - alertname: MeshnodeNeedsAttention
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: meshnode, instance: a, severity: warning}
            exp_annotations:
              summary: "`meshnode status` on a shows an alert."
              runbook: docs/runbook.md#doctor

  - interval: 1m
    input_series:
      - series: process_open_fds{job="meshnode",instance="a"}
        values: 900x30
      - series: process_open_fds{job="meshnode",instance="b"}
        values: 100x30
      - series: process_max_fds{job="meshnode",instance="a"}
        values: 1024x30
      - series: process_max_fds{job="meshnode",instance="b"}
        values: 1024x30
    alert_rule_test:
      - {alertname: MeshnodeDescriptorsLow, eval_time: 4m}
      - alertname: MeshnodeDescriptorsLow
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: meshnode, instance: a, severity: warning}
            exp_annotations:
              summary: "a is running out of file descriptors."
              runbook: docs/runbook.md#doctor
