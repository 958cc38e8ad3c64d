# For `promtool test rules`. All is well for half an hour, and then everything goes wrong.
rule_files:
  - ../../deploy/prometheus/alerts.yml
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="loopguard",instance="a"}', values: 1x30 0x30}
      - {series: 'up{job="loopguard",instance="b"}', values: 0x61}
      - {series: 'loopguard_database_up{instance="a"}', values: 1x30 0x30}
      - {series: 'loopguard_budget_limit_usd{budget="red"}', values: 100x61}
      - {series: 'loopguard_budget_spent_usd{budget="red"}', values: 79x30 80x30}
      - {series: 'loopguard_budget_limit_tokens{budget="blue"}', values: 1000x61}
      - {series: 'loopguard_budget_spent_tokens{budget="blue"}', values: 10x30 900x30}
      - {series: 'loopguard_refusals_total{reason="budget"}', values: 3x30 4+1x30}
      - {series: 'loopguard_refusals_total{reason="loop"}', values: 0+1x61}
      - {series: 'loopguard_loops_total{action="stop"}', values: 0x20 2x9 3+1x30}
      - {series: 'loopguard_loops_total{action="note"}', values: 0+9x61}
      - {series: loopguard_pending_approvals, values: 0x28 1 1 1x30}
      - {series: loopguard_unpriced_calls_total, values: 7x30 8+1x30}
      - {series: 'loopguard_calls_total{outcome="ok"}', values: 0+100x61}
      - {series: 'loopguard_calls_total{outcome="provider_error"}', values: 0+5x30 180+30x30}
      - {series: 'loopguard_overhead_seconds_bucket{le="0.25"}', values: 0+100x30 3050+50x30}
      - {series: 'loopguard_overhead_seconds_bucket{le="1.0"}', values: 0+100x61}
      - {series: 'loopguard_overhead_seconds_bucket{le="+Inf"}', values: 0+100x61}
      - {series: 'loopguard_upstream_down{upstream="openai"}', values: 0x28 1 0 1x30}
      - {series: 'loopguard_config_ok{instance="a"}', values: 1x28 0 1 0x30}
      - {series: loopguard_spend_usd_total, values: 0+10x61}
      - {series: loopguard_estimated_spend_usd_total, values: 0+0.1x30 6+3x30}
      - {series: loopguard_wait_seconds_sum, values: 0+5x30 210+60x30}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 30m
        exp_samples: []
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 55m
        exp_samples:
          - {labels: '{alertname="LoopGuardDown",severity="critical"}', value: 1}
          - {labels: '{alertname="LoopGuardDatabaseDown",severity="critical"}', value: 1}
          - {labels: '{alertname="LoopGuardBudgetNearlyUsed",severity="warning"}', value: 2}
          - {labels: '{alertname="LoopGuardBudgetRefusesCalls",severity="critical"}', value: 1}
          - {labels: '{alertname="LoopGuardManyLoops",severity="warning"}', value: 1}
          - {labels: '{alertname="LoopGuardApprovalsWaiting",severity="warning"}', value: 1}
          - {labels: '{alertname="LoopGuardUnpricedCalls",severity="warning"}', value: 1}
          - {labels: '{alertname="LoopGuardProviderErrors",severity="warning"}', value: 1}
          - {labels: '{alertname="LoopGuardSlow",severity="warning"}', value: 1}
          - {labels: '{alertname="LoopGuardProviderOutage",severity="critical"}', value: 1}
          - {labels: '{alertname="LoopGuardConfigNotReloaded",severity="warning"}', value: 1}
          - {labels: '{alertname="LoopGuardMuchSpendEstimated",severity="warning"}', value: 1}
          - {labels: '{alertname="LoopGuardCallsWaitForRoom",severity="warning"}', value: 1}
    alert_rule_test:
      - alertname: LoopGuardBudgetNearlyUsed
        eval_time: 31m
        exp_alerts:
          - exp_labels: {budget: red, severity: warning}
            exp_annotations: {summary: Budget red is 80% used.}
          - exp_labels: {budget: blue, severity: warning}
            exp_annotations: {summary: Budget blue is 90% used.}
