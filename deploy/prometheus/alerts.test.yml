# promtool test rules alerts.test.yml
# Each rule must fire for "bad" alone, and not before its time.
rule_files:
  - alerts.yml

tests:
  - interval: 1m
    input_series:
      - {series: 'iacp_ready{overlay="bad", instance="0"}', values: '1x60'}
      - {series: 'iacp_ready{overlay="bad", instance="1"}', values: '1x60'}
      - {series: 'iacp_roster_members{overlay="bad", instance="0"}', values: '4x60'}
      - {series: 'iacp_roster_replicas{overlay="bad", instance="0"}', values: '4x60'}
      - {series: 'iacp_roster_needed{overlay="bad", instance="0"}', values: '3x60'}
      - {series: 'iacp_ready{overlay="good", instance="0"}', values: '1x60'}
      - {series: 'iacp_ready{overlay="good", instance="1"}', values: '1x60'}
      - {series: 'iacp_ready{overlay="good", instance="2"}', values: '1x60'}
      - {series: 'iacp_roster_members{overlay="good", instance="0"}', values: '4x60'}
      - {series: 'iacp_roster_replicas{overlay="good", instance="0"}', values: '4x60'}
      - {series: 'iacp_roster_needed{overlay="good", instance="0"}', values: '3x60'}
    alert_rule_test:
      - {eval_time: 0m, alertname: IacpQuorumLost}
      - eval_time: 45m
        alertname: IacpQuorumLost
        exp_alerts:
          - exp_labels: {overlay: bad, severity: critical}
            exp_annotations:
              summary: More members are down or not ready than a key can spare, so some keys may be unavailable.

  - interval: 1m
    input_series:
      - {series: 'iacp_ready{overlay="bad", instance="0"}', values: '1x60'}
      - {series: 'iacp_ready{overlay="bad", instance="1"}', values: '1x60'}
      - {series: 'iacp_ready{overlay="bad", instance="2"}', values: '1x60'}
      - {series: 'iacp_roster_members{overlay="bad", instance="0"}', values: '4x60'}
      - {series: 'iacp_roster_replicas{overlay="bad", instance="0"}', values: '4x60'}
      - {series: 'iacp_roster_needed{overlay="bad", instance="0"}', values: '3x60'}
      - {series: 'iacp_ready{overlay="good", instance="0"}', values: '1x60'}
      - {series: 'iacp_ready{overlay="good", instance="1"}', values: '1x60'}
      - {series: 'iacp_ready{overlay="good", instance="2"}', values: '1x60'}
      - {series: 'iacp_ready{overlay="good", instance="3"}', values: '1x60'}
      - {series: 'iacp_roster_members{overlay="good", instance="0"}', values: '4x60'}
      - {series: 'iacp_roster_replicas{overlay="good", instance="0"}', values: '4x60'}
      - {series: 'iacp_roster_needed{overlay="good", instance="0"}', values: '3x60'}
    alert_rule_test:
      - {eval_time: 4m, alertname: IacpQuorumAtRisk}
      - eval_time: 45m
        alertname: IacpQuorumAtRisk
        exp_alerts:
          - exp_labels: {overlay: bad, severity: warning}
            exp_annotations:
              summary: One more failure can make keys unavailable. Stop no node now.

  - interval: 1m
    input_series:
      - {series: 'up{job="iacp", overlay="bad", instance="0"}', values: '0x60'}
      - {series: 'up{job="iacp", overlay="bad", instance="1"}', values: '0x60'}
      - {series: 'up{job="iacp", overlay="good", instance="0"}', values: '0x60'}
      - {series: 'up{job="iacp", overlay="good", instance="1"}', values: '1x60'}
    alert_rule_test:
      - {eval_time: 0m, alertname: IacpOverlayDown}
      - eval_time: 45m
        alertname: IacpOverlayDown
        exp_alerts:
          - exp_labels: {overlay: bad, severity: critical}
            exp_annotations:
              summary: No node answers scrapes.

  - interval: 1m
    input_series:
      - {series: 'iacp_roster_version{overlay="bad", instance="0"}', values: '2x60'}
      - {series: 'iacp_roster_version{overlay="bad", instance="1"}', values: '1x60'}
      - {series: 'iacp_roster_version{overlay="good", instance="0"}', values: '2x60'}
      - {series: 'iacp_roster_version{overlay="good", instance="1"}', values: '2x60'}
    alert_rule_test:
      - {eval_time: 9m, alertname: IacpRostersDiffer}
      - eval_time: 45m
        alertname: IacpRostersDiffer
        exp_alerts:
          - exp_labels: {overlay: bad, severity: warning}
            exp_annotations:
              summary: A roster change has not reached every node. Run iacp roster push again.

  - interval: 1m
    input_series:
      - {series: 'up{instance="bad", job="iacp"}', values: '0x60'}
      - {series: 'up{instance="good", job="iacp"}', values: '1x60'}
    alert_rule_test:
      - {eval_time: 1m, alertname: IacpNodeDown}
      - eval_time: 45m
        alertname: IacpNodeDown
        exp_alerts:
          - exp_labels: {instance: bad, job: iacp, severity: warning}
            exp_annotations:
              summary: The node does not answer scrapes.

  - interval: 1m
    input_series:
      - {series: 'iacp_control_stalled{instance="bad"}', values: '1x60'}
      - {series: 'iacp_control_stalled{instance="good"}', values: '0x60'}
    alert_rule_test:
      - {eval_time: 0m, alertname: IacpControlStalled}
      - eval_time: 45m
        alertname: IacpControlStalled
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: The control thread stands still, so the node answers "unavailable". Restart it.

  - interval: 1m
    input_series:
      - {series: 'iacp_storage_failing{instance="bad"}', values: '1x60'}
      - {series: 'iacp_storage_failing{instance="good"}', values: '0x60'}
    alert_rule_test:
      - {eval_time: 0m, alertname: IacpStorageFailing}
      - eval_time: 45m
        alertname: IacpStorageFailing
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: Writes are refused. Free space or mend the disk; the node heals without a restart.

  - interval: 1m
    input_series:
      - {series: 'iacp_excluded{instance="bad"}', values: '1x60'}
      - {series: 'iacp_excluded{instance="good"}', values: '0x60'}
    alert_rule_test:
      - {eval_time: 4m, alertname: IacpNodeExcluded}
      - eval_time: 45m
        alertname: IacpNodeExcluded
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: The node is removed from the roster or the registry, or its key is revoked or slashed.

  - interval: 1m
    input_series:
      - {series: 'iacp_catching_up{instance="bad"}', values: '1x60'}
      - {series: 'iacp_catching_up{instance="good"}', values: '0x60'}
    alert_rule_test:
      - {eval_time: 29m, alertname: IacpCatchingUpTooLong}
      - eval_time: 45m
        alertname: IacpCatchingUpTooLong
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: The node still cannot vouch for its keys. See whether it reaches its peers.

  - interval: 1m
    input_series:
      - {series: 'iacp_clock_sound{instance="bad"}', values: '0x60'}
      - {series: 'iacp_clock_sound{instance="good"}', values: '1x60'}
    alert_rule_test:
      - {eval_time: 14m, alertname: IacpClockUnsound}
      - eval_time: 45m
        alertname: IacpClockUnsound
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: The node does not vote on evidence. Run a time daemon.

  - interval: 1m
    input_series:
      - {series: 'iacp_chain_failing{instance="bad"}', values: '1x60'}
      - {series: 'iacp_chain_failing{instance="good"}', values: '0x60'}
    alert_rule_test:
      - {eval_time: 4m, alertname: IacpChainFailing}
      - eval_time: 45m
        alertname: IacpChainFailing
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: Nobody is admitted or evicted. iacp status gives the chain's last error.

  - interval: 1m
    input_series:
      - {series: 'iacp_records{instance="bad"}', values: '91x60'}
      - {series: 'iacp_records_limit{instance="bad"}', values: '100x60'}
      - {series: 'iacp_records{instance="good"}', values: '90x60'}
      - {series: 'iacp_records_limit{instance="good"}', values: '100x60'}
    alert_rule_test:
      - {eval_time: 14m, alertname: IacpRecordTableFilling}
      - eval_time: 45m
        alertname: IacpRecordTableFilling
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: A full table refuses new keys. Raise records.limit or add nodes.

  - interval: 1m
    input_series:
      - {series: 'iacp_thread_seconds_total{instance="bad", state="idle", thread="worker-0"}', values: '0+3x60'}
      - {series: 'iacp_thread_seconds_total{instance="good", state="idle", thread="worker-0"}', values: '0+12x60'}
    alert_rule_test:
      - {eval_time: 14m, alertname: IacpThreadSaturated}
      - eval_time: 45m
        alertname: IacpThreadSaturated
        exp_alerts:
          - exp_labels: {instance: bad, state: idle, thread: worker-0, severity: warning}
            exp_annotations:
              summary: A thread has almost no idle time. Give its role more CPUs, or add nodes.

  - interval: 1m
    input_series:
      - {series: 'iacp_thread_seconds_total{instance="bad", role="workers", state="blocked"}', values: '0+18x60'}
      - {series: 'iacp_thread_seconds_total{instance="bad", role="housekeeping", state="blocked"}', values: '0+50x60'}
      - {series: 'iacp_thread_seconds_total{instance="good", role="workers", state="blocked"}', values: '0+6x60'}
      - {series: 'iacp_thread_seconds_total{instance="good", role="housekeeping", state="blocked"}', values: '0+50x60'}
    alert_rule_test:
      - {eval_time: 14m, alertname: IacpThreadBlocked}
      - eval_time: 45m
        alertname: IacpThreadBlocked
        exp_alerts:
          - exp_labels: {instance: bad, role: workers, state: blocked, severity: warning}
            exp_annotations:
              summary: A thread waits for its CPU. Keep other programs off it.

  - interval: 1m
    input_series:
      - {series: 'iacp_queue_refused_total{instance="bad", queue="verified"}', values: '0+120x60'}
      - {series: 'iacp_queue_refused_total{instance="good", queue="verified"}', values: '0+30x60'}
    alert_rule_test:
      - {eval_time: 9m, alertname: IacpQueueOverflowing}
      - eval_time: 45m
        alertname: IacpQueueOverflowing
        exp_alerts:
          - exp_labels: {instance: bad, queue: verified, severity: warning}
            exp_annotations:
              summary: A queue is full, so callers hear "busy". Look at the thread that drains it.

  - interval: 1m
    input_series:
      - {series: 'iacp_socket_drops_total{instance="bad"}', values: '0+0x60'}
      - {series: 'iacp_incidents_total{instance="bad", incident="frame_overflow", worker="worker-0"}', values: '0+120x60'}
      - {series: 'iacp_socket_drops_total{instance="good"}', values: '0+30x60'}
      - {series: 'iacp_incidents_total{instance="good", incident="frame_overflow", worker="worker-0"}', values: '0+0x60'}
    alert_rule_test:
      - {eval_time: 9m, alertname: IacpKernelDrops}
      - eval_time: 45m
        alertname: IacpKernelDrops
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: Datagrams are lost before a worker sees them. Run iacp doctor, or add workers.

  - interval: 1m
    input_series:
      - {series: 'iacp_packets_total{instance="bad", outcome="forged", result="dropped"}', values: '0+12000x60'}
      - {series: 'iacp_packets_total{instance="bad", outcome="ping", result="served"}', values: '0+12000x60'}
      - {series: 'iacp_packets_total{instance="good", outcome="forged", result="dropped"}', values: '0+12000x60'}
      - {series: 'iacp_packets_total{instance="good", outcome="ping", result="served"}', values: '0+600000x60'}
    alert_rule_test:
      - {eval_time: 9m, alertname: IacpManyDrops}
      - eval_time: 45m
        alertname: IacpManyDrops
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: Over a tenth of the datagrams are refused. The dashboard shows why.

  - interval: 1m
    input_series:
      - {series: 'iacp_api_requests_total{instance="bad", code="503", route="resolve"}', values: '0+10x60'}
      - {series: 'iacp_api_requests_total{instance="bad", code="200", route="resolve"}', values: '0+90x60'}
      - {series: 'iacp_api_requests_total{instance="bad", code="503", route="readyz"}', values: '0+90x60'}
      - {series: 'iacp_api_requests_total{instance="good", code="503", route="resolve"}', values: '0+1x60'}
      - {series: 'iacp_api_requests_total{instance="good", code="200", route="resolve"}', values: '0+90x60'}
      - {series: 'iacp_api_requests_total{instance="good", code="503", route="readyz"}', values: '0+90x60'}
    alert_rule_test:
      - {eval_time: 4m, alertname: IacpHttpUnavailable}
      - eval_time: 45m
        alertname: IacpHttpUnavailable
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: Over 5% of HTTP requests end in 503.

  - interval: 1m
    input_series:
      - {series: 'iacp_log_lines_total{instance="bad", result="dropped"}', values: '0+1x60'}
      - {series: 'iacp_log_lines_total{instance="good", result="dropped"}', values: '0+0x60'}
    alert_rule_test:
      - {eval_time: 0m, alertname: IacpLogLinesLost}
      - eval_time: 45m
        alertname: IacpLogLinesLost
        exp_alerts:
          - exp_labels: {instance: bad, result: dropped, severity: warning}
            exp_annotations:
              summary: Whatever reads the node's stderr has stopped or fallen behind.

  - interval: 1m
    input_series:
      - {series: 'iacp_federation_session_up{instance="bad", peer="p"}', values: '0x60'}
      - {series: 'iacp_federation_session_up{instance="good", peer="p"}', values: '1x60'}
    alert_rule_test:
      - {eval_time: 4m, alertname: IacpPartnerDown}
      - eval_time: 45m
        alertname: IacpPartnerDown
        exp_alerts:
          - exp_labels: {instance: bad, peer: p, severity: warning}
            exp_annotations:
              summary: A partner's records will expire. iacp federation status gives the last error.

  - interval: 1m
    input_series:
      - {series: 'iacp_federation_events_total{instance="bad", event="signature_failures", peer="p"}', values: '0+1x60'}
      - {series: 'iacp_federation_events_total{instance="good", event="signature_failures", peer="p"}', values: '0+0x60'}
    alert_rule_test:
      - {eval_time: 0m, alertname: IacpPartnerSignaturesFail}
      - eval_time: 45m
        alertname: IacpPartnerSignaturesFail
        exp_alerts:
          - exp_labels: {instance: bad, event: signature_failures, peer: p, severity: warning}
            exp_annotations:
              summary: A partner sends records with bad signatures. A key may have changed.

  - interval: 1m
    input_series:
      - {series: 'iacp_federation_records_expired_total{instance="bad", origin="p"}', values: '0+5x60'}
      - {series: 'iacp_federation_records{instance="bad", origin="p"}', values: '100x60'}
      - {series: 'iacp_federation_records_expired_total{instance="good", origin="p"}', values: '0+1x60'}
      - {series: 'iacp_federation_records{instance="good", origin="p"}', values: '100x60'}
    alert_rule_test:
      - {eval_time: 4m, alertname: IacpPartnerRecordsExpire}
      - eval_time: 45m
        alertname: IacpPartnerRecordsExpire
        exp_alerts:
          - exp_labels: {instance: bad, origin: p, severity: warning}
            exp_annotations:
              summary: An origin's records run out instead of being refreshed.
