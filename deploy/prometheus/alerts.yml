groups:
  - name: loopguard
    rules:
      - alert: LoopGuardDown
        expr: sum(up{job=~".*loopguard.*"}) == 0 or absent(up{job=~".*loopguard.*"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No LoopGuard replica answers, so agents cannot reach their models.

      - alert: LoopGuardDatabaseDown
        expr: loopguard_database_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use its ledger, so capped calls get 503."

      - alert: LoopGuardBudgetNearlyUsed
        expr: >-
          max by (budget) (loopguard_budget_spent_usd / loopguard_budget_limit_usd) >= 0.8
          or max by (budget) (loopguard_budget_spent_tokens / loopguard_budget_limit_tokens) >= 0.8
        labels: {severity: warning}
        annotations:
          summary: "Budget {{ $labels.budget }} is {{ $value | humanizePercentage }} used."

      - alert: LoopGuardBudgetRefusesCalls
        expr: sum(increase(loopguard_refusals_total{reason="budget"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "A budget refuses calls. See: loopguard budgets"

      - alert: LoopGuardManyLoops
        expr: sum(increase(loopguard_loops_total{action="stop"}[15m])) >= 5
        labels: {severity: warning}
        annotations:
          summary: "Five or more loops were stopped in 15 minutes. See: loopguard sessions"

      - alert: LoopGuardApprovalsWaiting
        expr: max(loopguard_pending_approvals) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A tool call waits for a person. See: loopguard approvals"

      - alert: LoopGuardUnpricedCalls
        expr: sum(increase(loopguard_unpriced_calls_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Some spend has no price. See: loopguard report --by model"

      - alert: LoopGuardProviderErrors
        expr: >-
          sum(rate(loopguard_calls_total{outcome="provider_error"}[5m]))
          / sum(rate(loopguard_calls_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than a tenth of calls fail at the provider.

      - alert: LoopGuardProviderOutage
        expr: max by (upstream) (loopguard_upstream_down) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The upstream {{ $labels.upstream }} keeps losing calls, and gets one at a time."

      - alert: LoopGuardConfigNotReloaded
        expr: loopguard_config_ok == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs on older settings. See: loopguard config check"

      - alert: LoopGuardMuchSpendEstimated
        expr: >-
          sum(increase(loopguard_estimated_spend_usd_total[1h])) > 1
          and sum(increase(loopguard_estimated_spend_usd_total[1h]))
          / sum(increase(loopguard_spend_usd_total[1h])) > 0.05
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the last hour's spend is estimated. See: loopguard report --by model"

      - alert: LoopGuardCallsWaitForRoom
        expr: sum(rate(loopguard_wait_seconds_sum[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls queue, as others hold what is left of a cap. See: loopguard budgets"

      - alert: LoopGuardSlow
        expr: >-
          histogram_quantile(0.99, sum by (le) (rate(loopguard_overhead_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: LoopGuard adds over 250 ms to some calls. Look at its CPU and its database.
