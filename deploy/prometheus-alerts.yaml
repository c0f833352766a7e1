groups:
  - name: herdgate
    rules:
      - alert: HerdgateRedisDown
        expr: herdgate_redis_up == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot reach Redis, so its clients get errors."

      - alert: HerdgateReadsFailing
        expr: |
          sum by (job, rule) (rate(herdgate_reads_total{outcome="error"}[5m]))
            / sum by (job, rule) (rate(herdgate_reads_total[5m])) > 0.01
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of reads of rule {{ $labels.rule }} fail."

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
