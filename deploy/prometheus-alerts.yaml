groups:
  - name: herdgate
    rules:
      - alert: HerdgateRedisDown
        expr: herdgate_redis_up == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot reach Redis, so it closes its clients' connections."

      - alert: HerdgateReadsFailing
        expr: |
          sum by (job, rule) (rate(herdgate_reads_total{outcome="error"}[5m]))
            / sum by (job, rule) (rate(herdgate_reads_total[5m])) > 0.01
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of reads of rule {{ $labels.rule }} fail."

      # Readers are still answered, so nothing else shows this until the origin is overloaded.
      - alert: HerdgateNothingStored
        expr: sum by (job, rule, cause) (rate(herdgate_store_failures_total[2m])) > 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "Redis stores nothing for rule {{ $labels.rule }} ({{ $labels.cause }}), so every miss reaches the origin."

      - alert: HerdgateRedisIsReplica
        expr: herdgate_redis_replica == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} is connected to a replica, which stores nothing."

      # Readers may notice nothing yet: old values are served until stale_for runs out.
      - alert: HerdgateLoadsFailing
        expr: |
          sum by (job, rule) (rate(herdgate_loads_total{result="error"}[5m]))
            / sum by (job, rule) (rate(herdgate_loads_total[5m])) > 0.1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of loads of rule {{ $labels.rule }} fail."

      - alert: HerdgateBreakerOpen
        expr: min by (job, origin) (herdgate_origin_breaker{state="closed"}) == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "The breaker of origin {{ $labels.origin }} is not closed on every proxy."

      - alert: HerdgateLoadsRefused
        expr: sum by (job, origin) (rate(herdgate_origin_rejected_total[2m])) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Origin {{ $labels.origin }} is at its limits or failing, and loads are refused."

      - alert: HerdgateLoadsSlow
        expr: histogram_quantile(0.99, sum by (job, rule, le) (rate(herdgate_load_seconds_bucket[5m]))) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "1% of loads of rule {{ $labels.rule }} take over {{ $value | humanizeDuration }}."

      - alert: HerdgateLeaseTakeovers
        expr: sum by (job, rule) (rate(herdgate_lease_takeovers_total[5m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Proxies keep dying or stalling for longer than lease_ttl while loading {{ $labels.rule }}."

      # A second read is mostly a builder that checks twice, and an unfilled key a row that does not exist.
      - alert: HerdgateBuildsDuplicated
        expr: |
          sum by (job, rule) (rate(herdgate_duplicate_builds_total{cause!~"second_read|unfilled"}[15m]))
            > sum by (job, rule) (rate(herdgate_builds_avoided_total[15m])) + 0.1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Rule {{ $labels.rule }} lets more duplicate builds through than it stops. The status page says why."

      # Some waiting in vain is normal: an application writes nothing for a row that does not exist.
      - alert: HerdgateWaitsInVain
        expr: |
          sum by (job, rule) (rate(herdgate_wait_seconds_sum{result="nothing"}[15m]))
            / sum by (job, rule) (rate(herdgate_wait_seconds_sum[15m])) > 0.25
            and on (job, rule) rate(herdgate_builds_total[15m]) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of waiting under rule {{ $labels.rule }} is in vain. The status page says why."

      # A paused rule tries again from time to time, so look over a range.
      - alert: HerdgateFillPaused
        expr: max by (job, rule) (max_over_time(herdgate_fill_paused[5m])) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Rule {{ $labels.rule }} keeps letting herds through, since waiting does not pay. The log says why."

      - alert: HerdgateChangeLogUnread
        expr: max by (job, origin) (herdgate_changes_reading) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "There is no proof that the change log of {{ $labels.origin }} is followed, so values live only for max_lag."

      - alert: HerdgateChangeLogBehind
        expr: max by (job, origin) (herdgate_changes_lag_seconds) > 10
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Invalidation is {{ $value | humanizeDuration }} behind the commits of {{ $labels.origin }}."

      - alert: HerdgateAuditFindsStaleValues
        expr: sum by (job, rule) (increase(herdgate_audit_stale_total[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "Rule {{ $labels.rule }} served values that no commit in the log ended. Does invalidate list every table?"

      # One clearing, as after a migration, is expected.
      - alert: HerdgateRulesKeepBeingCleared
        expr: sum by (job, origin, cause) (increase(herdgate_changes_clearings_total{cause!="whole_rule"}[10m])) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "Changes in {{ $labels.origin }} keep clearing whole rules ({{ $labels.cause }})."

      - alert: HerdgateClientsRefused
        expr: increase(herdgate_clients_refused_total[5m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is refusing client connections."

      - alert: HerdgateReloadFailed
        expr: increase(herdgate_reload_failures_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} refused a new configuration and kept the old one. Its log says why."
