# Alerts on tenants that slow each other. docs/noisy-neighbours.md says what to do about each.
groups:
  - name: weftlog-tenants
    rules:
      # The part of each second for which the victim waited behind the culprit, over all gateways.
      - record: victim_culprit:weftlog_interference_seconds:rate1m
        expr: sum by (victim, culprit) (rate(weftlog_interference_seconds_total[1m]))

      # "$other" is the sum of all the tenants that have no label of their own, so it is no one victim.
      - alert: WeftlogTenantSlowed
        expr: victim_culprit:weftlog_interference_seconds:rate1m{victim!="$other"} > 0.1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.victim }} waits behind {{ $labels.culprit }} for {{ $value | humanizePercentage }} of the time"

      - alert: WeftlogNoisyNeighbour
        expr: count by (culprit) (victim_culprit:weftlog_interference_seconds:rate1m > 0.01) >= 5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.culprit }} slows {{ $value }} other tenants"

      # Every gateway reports every service, so these two take the maximum.
      - alert: WeftlogServiceBehind
        expr: max without (instance) (weftlog_service_longest_wait_seconds) > 300
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "a tenant of {{ $labels.kind }} {{ $labels.name }} has been behind for {{ $value | humanizeDuration }}"

      - alert: WeftlogTenantSetAside
        expr: max without (instance, code) (weftlog_service_tenant_failures) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.name }} keeps failing for {{ $labels.tenant }}"

      # Without this, a gateway that cannot be scraped would look calm.
      - alert: WeftlogNotScraped
        expr: up{job="weftlog"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} is down, or refuses the token"
