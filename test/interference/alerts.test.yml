# promtool test rules alerts.test.yml
rule_files: [../../examples/prometheus/alerts.yml]
evaluation_interval: 30s

tests:
  - name: a lasting wait adds up over gateways and resources; a short or small one, or the sum of the rest, is let be
    interval: 30s
    input_series:
      - series: weftlog_interference_seconds_total{instance="a",victim="shop",culprit="videos",resource="window"}
        values: 0+2.25x20
      - series: weftlog_interference_seconds_total{instance="b",victim="shop",culprit="videos",resource="cpu"}
        values: 0+2.25x20
      - series: weftlog_interference_seconds_total{instance="a",victim="shop",culprit="burst",resource="window"}
        values: 0x15 20+20x4
      - series: weftlog_interference_seconds_total{instance="a",victim="blog",culprit="videos",resource="window"}
        values: 0+1x20
      - series: weftlog_interference_seconds_total{instance="a",victim="$other",culprit="videos",resource="window"}
        values: 0+9x20
    alert_rule_test:
      - { eval_time: 4m, alertname: WeftlogTenantSlowed }
      - { eval_time: 10m, alertname: WeftlogNoisyNeighbour }
      - eval_time: 10m
        alertname: WeftlogTenantSlowed
        exp_alerts:
          - exp_labels: { severity: warning, victim: shop, culprit: videos }
            exp_annotations: { summary: shop waits behind videos for 15% of the time }

  - name: one tenant slows five others a little, and then stops
    interval: 30s
    input_series:
      - { series: 'weftlog_interference_seconds_total{victim="a",culprit="scan"}', values: 0+1x20 20x6 }
      - { series: 'weftlog_interference_seconds_total{victim="b",culprit="scan"}', values: 0+1x20 20x6 }
      - { series: 'weftlog_interference_seconds_total{victim="c",culprit="scan"}', values: 0+1x20 20x6 }
      - { series: 'weftlog_interference_seconds_total{victim="d",culprit="scan"}', values: 0+1x20 20x6 }
      - { series: 'weftlog_interference_seconds_total{victim="e",culprit="scan"}', values: 0+1x20 20x6 }
    alert_rule_test:
      - eval_time: 10m
        alertname: WeftlogNoisyNeighbour
        exp_alerts:
          - exp_labels: { severity: warning, culprit: scan }
            exp_annotations: { summary: scan slows 5 other tenants }
      - { eval_time: 13m, alertname: WeftlogNoisyNeighbour }

  - name: a gateway stops answering
    interval: 30s
    input_series:
      - { series: 'up{job="weftlog",instance="a"}', values: 1 1 0x8 }
      - { series: 'up{job="weftlog",instance="b"}', values: 1x10 }
    alert_rule_test:
      - eval_time: 4m
        alertname: WeftlogNotScraped
        exp_alerts:
          - exp_labels: { severity: critical, job: weftlog, instance: a }
            exp_annotations: { summary: "a is down, or refuses the token" }

  - name: a service alerts once, however many gateways report it; a tenant that soon recovers is let be
    interval: 30s
    input_series:
      - { series: 'weftlog_service_longest_wait_seconds{instance="a",kind="queue",name="mail"}', values: 0+30x30 }
      - { series: 'weftlog_service_longest_wait_seconds{instance="b",kind="queue",name="mail"}', values: 0+29x30 }
      - { series: 'weftlog_service_tenant_failures{instance="a",kind="queue",name="mail",tenant="x"}', values: 1+1x30 }
      - { series: 'weftlog_service_tenant_failures{instance="b",kind="queue",name="mail",tenant="x"}', values: 1+1x30 }
      - { series: 'weftlog_service_tenant_failures{instance="a",kind="queue",name="mail",tenant="y"}', values: 1 stale }
    alert_rule_test:
      - { eval_time: 9m, alertname: WeftlogServiceBehind }
      - eval_time: 12m
        alertname: WeftlogServiceBehind
        exp_alerts:
          - exp_labels: { severity: warning, kind: queue, name: mail }
            exp_annotations: { summary: a tenant of queue mail has been behind for 12m 0s }
      - eval_time: 6m
        alertname: WeftlogTenantSetAside
        exp_alerts:
          - exp_labels: { severity: warning, kind: queue, name: mail, tenant: x }
            exp_annotations: { summary: queue mail keeps failing for x }
