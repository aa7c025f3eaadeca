groups:
  - name: meshnode
    rules:
      - alert: MeshnodeDown
        expr: up{job=~"meshnode.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer, or refuses the API key."
          runbook: docs/runbook.md#the-node-is-down

      - alert: MeshnodeRestarting
        expr: changes(process_start_time_seconds{job=~"meshnode.*"}[15m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting."
          runbook: docs/runbook.md#the-node-is-down

      - alert: MeshnodeWritesFail
        expr: sum without (kind) (increase(meshnode_write_failures_total[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write to its store."
          runbook: docs/runbook.md#the-disk-is-full

      # This also fires on a node that only takes its peers' writes.
      - alert: MeshnodeStoreUnwritable
        expr: meshnode_store_writable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} stores no new mail or memories."
          runbook: docs/runbook.md#the-disk-is-full

      - alert: MeshnodeInternalErrors
        expr: increase(meshnode_internal_errors_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A part of {{ $labels.instance }} has failed. `meshnode status` says which."
          runbook: docs/runbook.md#doctor

      - alert: MeshnodeDiskLow
        expr: meshnode_disk_free_bytes < 2^30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has less than 1 GiB of disk left."
          runbook: docs/runbook.md#the-disk-is-full

      - alert: MeshnodeQuorumMissed
        expr: sum without (kind) (increase(meshnode_quorum_misses_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Writes on {{ $labels.instance }} keep missing their quorum."
          runbook: docs/runbook.md#quorum-is-missed

      - alert: MeshnodeUnreplicated
        expr: meshnode_unreplicated_entries > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has entries that too few nodes hold."
          runbook: docs/runbook.md#quorum-is-missed

      # A laptop sleeps. Leave those out with {peer!~"..."}.
      - alert: MeshnodePeerDown
        expr: meshnode_peer_reachable == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach {{ $labels.peer }}."
          runbook: docs/runbook.md#a-peer-is-down

      - alert: MeshnodePeerBehind
        expr: >-
          min_over_time(meshnode_peer_lag_entries[5m]) > 1000
          and delta(meshnode_peer_lag_entries[5m]) >= 0
          and meshnode_peer_connected == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.peer }} is linked with {{ $labels.instance }}, but does not catch up."
          runbook: docs/runbook.md#a-node-lags

      - alert: MeshnodeWritesSlow
        expr: histogram_quantile(0.9, sum without (kind) (rate(meshnode_write_seconds_bucket[5m]))) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A tenth of the writes on {{ $labels.instance }} take over half a second."
          runbook: docs/runbook.md#a-node-lags

      - alert: MeshnodeEntriesHeld
        expr: delta(meshnode_held_entries[1h]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds new entries that it does not admit."
          runbook: docs/runbook.md#entries-are-held

      - alert: MeshnodeMailUnread
        expr: meshnode_oldest_unread_seconds > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Mail on {{ $labels.instance }} has been unread for over an hour."
          runbook: docs/runbook.md#it-said-sent-and-nobody-saw-it

      - alert: MeshnodeNeedsAttention
        expr: meshnode_alerts > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "`meshnode status` on {{ $labels.instance }} shows an alert."
          runbook: docs/runbook.md#doctor

      - alert: MeshnodeDescriptorsLow
        expr: process_open_fds{job=~"meshnode.*"} / process_max_fds > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is running out of file descriptors."
          runbook: docs/runbook.md#doctor
