# The rules about a whole overlay need every member to be scraped.
groups:
  - name: iacp-overlay
    rules:
      - alert: IacpQuorumLost
        expr: |
          max by (overlay) (iacp_roster_members) - sum by (overlay) (iacp_ready)
            > min by (overlay) (iacp_roster_replicas - iacp_roster_needed)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: More members are down or not ready than a key can spare, so some keys may be unavailable.
      - alert: IacpQuorumAtRisk
        expr: |
          (
            max by (overlay) (iacp_roster_members) - sum by (overlay) (iacp_ready) > 0
          ) == min by (overlay) (iacp_roster_replicas - iacp_roster_needed)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: One more failure can make keys unavailable. Stop no node now.
      - alert: IacpOverlayDown
        expr: max by (overlay) (up{job="iacp"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No node answers scrapes.
      - alert: IacpRostersDiffer
        expr: max by (overlay) (iacp_roster_version) != min by (overlay) (iacp_roster_version)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A roster change has not reached every node. Run iacp roster push again.

  - name: iacp-node
    rules:
      - alert: IacpNodeDown
        expr: up{job="iacp"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The node does not answer scrapes.
      - alert: IacpControlStalled
        expr: iacp_control_stalled == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The control thread stands still, so the node answers "unavailable". Restart it.
      - alert: IacpStorageFailing
        expr: iacp_storage_failing == 1 or iacp_federation_storage_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Writes are refused. Free space or mend the disk; the node heals without a restart.
      - alert: IacpNodeExcluded
        expr: iacp_excluded == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The node is removed from the roster or the registry, or its key is revoked or slashed.
      - alert: IacpCatchingUpTooLong
        expr: iacp_catching_up == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The node still cannot vouch for its keys. See whether it reaches its peers.
      - alert: IacpClockUnsound
        expr: iacp_clock_sound == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The node does not vote on evidence. Run a time daemon.
      - alert: IacpChainFailing
        expr: iacp_chain_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Nobody is admitted or evicted. iacp status gives the chain's last error.
      - alert: IacpRecordTableFilling
        expr: iacp_records / iacp_records_limit > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A full table refuses new keys. Raise records.limit or add nodes.

  - name: iacp-load
    rules:
      - alert: IacpThreadSaturated
        expr: 1 - rate(iacp_thread_seconds_total{state="idle"}[5m]) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A thread has almost no idle time. Give its role more CPUs, or add nodes.
      - alert: IacpThreadBlocked
        expr: rate(iacp_thread_seconds_total{state="blocked", role!="housekeeping"}[5m]) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A thread waits for its CPU. Keep other programs off it.
      - alert: IacpQueueOverflowing
        expr: rate(iacp_queue_refused_total[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A queue is full, so callers hear "busy". Look at the thread that drains it.
      - alert: IacpKernelDrops
        expr: |
          rate(iacp_socket_drops_total[5m]) > 1
          or sum without (incident, worker) (rate(iacp_incidents_total{incident="frame_overflow"}[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Datagrams are lost before a worker sees them. Run iacp doctor, or add workers.
      - alert: IacpManyDrops
        expr: |
          sum without (outcome, result, worker) (rate(iacp_packets_total{result="dropped"}[5m])) > 100
          and sum without (outcome, result, worker) (rate(iacp_packets_total{result="dropped"}[5m]))
            > 0.1 * sum without (outcome, result, worker) (rate(iacp_packets_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the datagrams are refused. The dashboard shows why.
      - alert: IacpHttpUnavailable
        expr: |
          sum without (code, route) (rate(iacp_api_requests_total{code="503", route!~"healthz|readyz"}[5m]))
            > 0.05 * sum without (code, route) (rate(iacp_api_requests_total{route!~"healthz|readyz|metrics"}[5m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of HTTP requests end in 503.
      - alert: IacpLogLinesLost
        expr: increase(iacp_log_lines_total{result="dropped"}[10m]) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Whatever reads the node's stderr has stopped or fallen behind.

  - name: iacp-federation
    rules:
      - alert: IacpPartnerDown
        expr: iacp_federation_session_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A partner's records will expire. iacp federation status gives the last error.
      - alert: IacpPartnerSignaturesFail
        expr: increase(iacp_federation_events_total{event="signature_failures"}[10m]) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A partner sends records with bad signatures. A key may have changed.
      - alert: IacpPartnerRecordsExpire
        expr: increase(iacp_federation_records_expired_total[15m]) > 10 + 0.1 * iacp_federation_records
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An origin's records run out instead of being refreshed.
