groups:
  - name: nodepulse
    rules:
      - alert: NodepulseConditionUnhealthy
        expr: |
          max by (node, policy, type) (nodepulse_condition_state{state="unhealthy"}) == 1
            unless on (node, policy, type) nodepulse_silence_end_timestamp_seconds > time()
            unless on (node) label_replace(nodepulse_hold_overdue, "node", "$1", "target_node", "(.+)")
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.type }} is unhealthy on {{ $labels.node }}."
          description: "kubectl describe node {{ $labels.node }} names the failing probes."
          runbook_url: "docs/runbook.md#nodepulseconditionunhealthy"
      - alert: NodepulseConditionUnknown
        expr: |
          max by (node, policy, type) (nodepulse_condition_state{state="unknown"}) == 1
            unless on (node, policy, type) nodepulse_silence_end_timestamp_seconds > time()
            unless on (node) label_replace(nodepulse_hold_overdue, "node", "$1", "target_node", "(.+)")
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.type }} cannot be evaluated on {{ $labels.node }}."
          description: "kubectl describe node {{ $labels.node }} gives the cause and the remedy."
          runbook_url: "docs/runbook.md#nodepulseconditionunknown"
      - alert: NodepulseHeartbeatsStale
        # A node that a repair reboots is silent for a while, and during a rollout there is always one.
        expr: |
          max(nodepulse_stale_nodes)
            > (sum(max by (policy, action) (nodepulse_active_repairs{phase="Running"})) or vector(0))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes have stopped reporting."
          description: "The nodes or their agents are down. kubectl describe ncp names them."
          runbook_url: "docs/runbook.md#nodepulseheartbeatsstale"
      - alert: NodepulsePolicyNotReady
        expr: max by (policy) (nodepulse_policy_ready) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The policy {{ $labels.policy }} is not Ready."
          description: "kubectl get ncp {{ $labels.policy }} -o wide gives the cause."
          runbook_url: "docs/runbook.md#nodepulsepolicynotready"
      - alert: NodepulseNoLeader
        expr: absent(nodepulse_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No nodepulse controller leads."
          description: "Dead nodes keep their last conditions, and policy statuses are out of date."
          runbook_url: "docs/runbook.md#nodepulsenoleader"
      - alert: NodepulseControllerBehind
        expr: max(nodepulse_backlog_seconds) > 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The nodepulse controller is {{ $value | humanizeDuration }} behind."
          description: "Taints and releases come late. Check the API server's latency and the controller's CPU."
          runbook_url: "docs/runbook.md#nodepulsecontrollerbehind"
      - alert: NodepulseWritesFailing
        expr: |
          sum by (node, pod) (rate(nodepulse_node_writes_total{outcome=~"refused|failed"}[5m])) > 0
            unless on (node) label_replace(nodepulse_hold_overdue, "node", "$1", "target_node", "(.+)")
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} cannot write to Nodes."
          description: "Its log has the API server's answer."
          runbook_url: "docs/runbook.md#nodepulsewritesfailing"
      - alert: NodepulseWatchFailing
        expr: |
          sum by (node, pod, resource) (rate(nodepulse_watch_errors_total[5m])) > 0
            unless on (node) label_replace(nodepulse_hold_overdue, "node", "$1", "target_node", "(.+)")
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} cannot watch {{ $labels.resource }}."
          description: "It works from what it last saw. Its log has the API server's answer."
          runbook_url: "docs/runbook.md#nodepulsewatchfailing"
      - alert: NodepulseRepairFailed
        # A planned repair that has not helped gives its healthy node back, and is not tried again.
        expr: |
          max by (policy, action) (nodepulse_active_repairs{phase="Failed"}) > 0
            or max by (policy, action) (nodepulse_withheld_nodes{reason="RepairFailed"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} repairs by {{ $labels.policy }}/{{ $labels.action }} have failed, and wait for a person."
          description: "kubectl get noderepairs -o wide gives the cause. Mend the node, and run nodepulse ack."
          runbook_url: "docs/runbook.md#nodepulserepairfailed"
      - alert: NodepulseRepairPostponed
        expr: max by (policy, action, target_node) (nodepulse_postponed_repairs) >= 3
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The planned repair {{ $labels.policy }}/{{ $labels.action }} of {{ $labels.target_node }} was given up {{ $value }} times in a row."
          description: "The node is in service, but is not being maintained. kubectl get noderepairs -o wide gives the cause."
          runbook_url: "docs/runbook.md#nodepulserepairpostponed"
      - alert: NodepulseFinallyFailed
        # A repair that a person has deleted leaves nothing behind to acknowledge, so its alert ends after an hour.
        expr: |
          max by (policy, action, target_node) (nodepulse_failed_finally) > 0
            or sum(increase(nodepulse_failed_finally_of_deleted_repairs_total[1h])) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A repair's finally step has failed{{ with $labels.target_node }} for {{ . }}{{ end }}."
          description: "What it was to undo may still be in effect. Do that by hand, and run nodepulse ack."
          runbook_url: "docs/runbook.md#nodepulsefinallyfailed"
      - alert: NodepulseHoldOverdue
        expr: max by (target_node) (nodepulse_hold_overdue) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.target_node }} is on hold for longer than was planned."
          description: "nodepulse status --node {{ $labels.target_node }} gives the reason. Release it, or hold it again."
          runbook_url: "docs/runbook.md#nodepulseholdoverdue"
      - alert: NodepulsePolicyPaused
        expr: min by (policy) (last_over_time(nodepulse_policy_paused[15m])) == 1
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "The policy {{ $labels.policy }} has been paused for a day."
          description: "It starts and releases nothing. kubectl annotate ncp {{ $labels.policy }} nodepulse.io/paused- ends that."
          runbook_url: "docs/runbook.md#nodepulsepolicypaused"
      - alert: NodepulseDeadNodeCordoned
        expr: max by (target_node) (nodepulse_cordoned_dead_node) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.target_node }} is not Ready, and is not repaired because someone else has cordoned it."
          description: "kubectl uncordon lets its repair start. If a person is working on it, use nodepulse hold."
          runbook_url: "docs/runbook.md#nodepulsedeadnodecordoned"
      - alert: NodepulseDrainStuck
        expr: max(nodepulse_timed_out_drains) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} drains have timed out."
          description: "kubectl describe ncp names the nodes, and the Pods that are in the way."
          runbook_url: "docs/runbook.md#nodepulsedrainstuck"
      - alert: NodepulseBudgetFull
        # A budget whose slots are freed by repairs that succeed is doing its job. Any policy can free a slot of the
        # cluster's. A counter first appears with the value 1, which increase() does not count.
        expr: |
          (
            max by (policy) (nodepulse_withheld_nodes{reason=~"MaxDisrupted|MaxDisruptedPerDomain"}) > 0
              unless on (policy) increase(nodepulse_repairs_ended_total{phase="Succeeded"}[1h]) > 0
              unless on (policy) (nodepulse_repairs_ended_total{phase="Succeeded"} unless nodepulse_repairs_ended_total offset 1h)
          ) or (
            max by (policy) (nodepulse_withheld_nodes{reason=~"ClusterMaxDisrupted|ControlPlane|ControlPlaneNotReady"}) > 0
              unless on () increase(nodepulse_repairs_ended_total{phase="Succeeded"}[1h]) > 0
              unless on () (nodepulse_repairs_ended_total{phase="Succeeded"} unless nodepulse_repairs_ended_total offset 1h)
          )
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "A full budget keeps {{ $labels.policy }} from acting on {{ $value }} nodes."
          description: "kubectl describe ncp {{ $labels.policy }} names the budget. Mend the nodes that fill it, or raise it."
          runbook_url: "docs/runbook.md#nodepulsebudgetfull"
