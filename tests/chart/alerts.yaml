# For `promtool test rules`.
rule_files: [../../charts/nodepulse/files/alerts.yaml]
tests:
  - name: a healthy installation with passing troubles is quiet
    interval: 1m
    input_series:
      - {series: 'nodepulse_condition_state{node="a",policy="p",type="T",state="healthy"}', values: 1x30}
      - {series: 'nodepulse_condition_state{node="a",policy="p",type="T",state="unhealthy"}', values: 0x27 1 1 1}
      - {series: 'nodepulse_condition_state{node="a",policy="p",type="T",state="unknown"}', values: 0x30}
      - {series: 'nodepulse_leader{pod="c1"}', values: 1x30}
      - {series: 'nodepulse_leader{pod="c2"}', values: 0x30}
      - {series: 'nodepulse_stale_nodes{pod="c1"}', values: 0x27 1 1 1}
      - {series: 'nodepulse_backlog_seconds{pod="c1"}', values: 30x26 90 90 90 90}
      - {series: 'nodepulse_policy_ready{pod="c1",policy="p"}', values: 1x30}
      - {series: 'nodepulse_node_writes_total{pod="a1",outcome="conflict"}', values: 0+1x30}
      - {series: 'nodepulse_node_writes_total{pod="a1",outcome="failed"}', values: 3x30}
      - {series: 'nodepulse_watch_errors_total{pod="a1",resource="nodes"}', values: 0x25 1x4}
    promql_expr_test:
      - {eval_time: 30m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
  - name: a silence keeps its own condition quiet until it ends
    interval: 1m
    input_series:
      - {series: 'nodepulse_condition_state{node="a",policy="p",type="T",state="unhealthy"}', values: 1x60}
      - {series: 'nodepulse_condition_state{node="a",policy="p",type="U",state="unknown"}', values: 1x60}
      - {series: 'nodepulse_condition_state{node="b",policy="p",type="T",state="unhealthy"}', values: 1x60}
      - {series: 'nodepulse_silence_end_timestamp_seconds{node="a",policy="p",type="T"}', values: 1800x60}
      - {series: 'nodepulse_silence_end_timestamp_seconds{node="a",policy="p",type="U"}', values: 1800x60}
      - {series: 'nodepulse_leader{pod="c1"}', values: 1x60}
    promql_expr_test:
      - eval_time: 29m
        expr: count by (node) (ALERTS)
        exp_samples: [{labels: '{node="b"}', value: 1}]
      - eval_time: 50m
        expr: count by (node) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{node="a"}', value: 2}, {labels: '{node="b"}', value: 1}]
  - name: each lasting fault fires its alert
    interval: 1m
    input_series:
      - {series: 'nodepulse_condition_state{node="a",policy="p",type="T",state="unhealthy"}', values: 1x30}
      - {series: 'nodepulse_condition_state{node="b",policy="p",type="T",state="unknown"}', values: 1x30}
      - {series: 'nodepulse_leader{pod="c1"}', values: 0x30}
      - {series: 'nodepulse_stale_nodes{pod="c1"}', values: 2x30}
      - {series: 'nodepulse_backlog_seconds{pod="c1"}', values: 0x23 31x6}
      - {series: 'nodepulse_policy_ready{pod="c1",policy="p"}', values: 0x30}
      - {series: 'nodepulse_node_writes_total{node="c",pod="a1",outcome="refused"}', values: 0+1x30}
      - {series: 'nodepulse_watch_errors_total{node="d",pod="a1",resource="nodes"}', values: 0+1x30}
    promql_expr_test:
      - eval_time: 30m
        expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="NodepulseConditionUnhealthy",node="a"}', value: 1}
          - {labels: '{alertname="NodepulseConditionUnknown",node="b"}', value: 1}
          - {labels: '{alertname="NodepulseHeartbeatsStale"}', value: 1}
          - {labels: '{alertname="NodepulsePolicyNotReady"}', value: 1}
          - {labels: '{alertname="NodepulseNoLeader"}', value: 1}
          - {labels: '{alertname="NodepulseControllerBehind"}', value: 1}
          - {labels: '{alertname="NodepulseWritesFailing",node="c"}', value: 1}
          - {labels: '{alertname="NodepulseWatchFailing",node="d"}', value: 1}
  - name: weekly patching is quiet, although for hours the budgets are full and some node is always down
    interval: 5m
    input_series:
      # The leader's own node is rebooted after 150 minutes, and its standby counts from 1 again.
      - {series: 'nodepulse_leader{pod="c1"}', values: 1x30 stale}
      - {series: 'nodepulse_leader{pod="c2"}', values: 0x30 1x41}
      - {series: 'nodepulse_repairs_ended_total{pod="c1",policy="p",action="a",phase="Succeeded"}', values: _x8 1x10 2x10 3 stale}
      - {series: 'nodepulse_repairs_ended_total{pod="c2",policy="p",action="a",phase="Succeeded"}', values: _x41 1x10 2x10 3x9}
      - {series: 'nodepulse_policy_ready{pod="c2",policy="p"}', values: 1x72}
      - {series: 'nodepulse_condition_state{node="a",policy="p",type="RebootRequired",state="healthy"}', values: 1x72}
      - {series: 'nodepulse_active_repairs{pod="c2",policy="p",action="a",phase="Running"}', values: 3x72}
      - {series: 'nodepulse_stale_nodes{pod="c2"}', values: 1x20 3x20 2x30}
      - {series: 'nodepulse_timed_out_drains{pod="c2"}', values: 0x72}
      - {series: 'nodepulse_withheld_nodes{pod="c2",policy="p",action="a",reason="MaxDisruptedPerDomain"}', values: 27x72}
      - {series: 'nodepulse_withheld_nodes{pod="c2",policy="q",action="a",reason="ClusterMaxDisrupted"}', values: 9x72}
      - {series: 'nodepulse_withheld_nodes{pod="c2",policy="r",action="a",reason="OutsideWindow"}', values: 9x72}
    promql_expr_test:
      - {eval_time: 6h, expr: 'count_over_time(ALERTS{alertstate="firing"}[6h])', exp_samples: []}
  - name: a failed or postponed repair, a stuck drain and a budget in which nothing succeeds each fire their alert
    interval: 5m
    input_series:
      - {series: 'nodepulse_leader{pod="c1"}', values: 1x48}
      - {series: 'nodepulse_active_repairs{pod="c1",policy="failed",action="a",phase="Failed"}', values: _x47 1 1}
      - {series: 'nodepulse_withheld_nodes{pod="c1",policy="in-vain",action="a",reason="RepairFailed"}', values: 1x48}
      - {series: 'nodepulse_postponed_repairs{pod="c1",policy="thrice",action="a",target_node="n"}', values: 3x48}
      - {series: 'nodepulse_postponed_repairs{pod="c1",policy="twice",action="a",target_node="n"}', values: 2x48}
      - {series: 'nodepulse_timed_out_drains{pod="c1"}', values: 0x45 1x2}
      - {series: 'nodepulse_withheld_nodes{pod="c1",policy="stalled",action="a",reason="MaxDisrupted"}', values: 5x48}
      - {series: 'nodepulse_repairs_ended_total{pod="c1",policy="stalled",action="a",phase="Succeeded"}', values: 1+1x9 10x38}
      - {series: 'nodepulse_repairs_ended_total{pod="c1",policy="stalled",action="a",phase="Cancelled"}', values: 1+1x48}
      # Another policy's repairs free no slot of this one's.
      - {series: 'nodepulse_withheld_nodes{pod="c1",policy="zoned",action="a",reason="MaxDisruptedPerDomain"}', values: 5x48}
      - {series: 'nodepulse_repairs_ended_total{pod="c1",policy="busy",action="a",phase="Succeeded"}', values: 1+1x48}
      # Both controllers report the one repair, which explains only one silent node.
      - {series: 'nodepulse_active_repairs{pod="c1",policy="busy",action="a",phase="Running"}', values: 1x48}
      - {series: 'nodepulse_active_repairs{pod="c2",policy="busy",action="a",phase="Running"}', values: 1x48}
      - {series: 'nodepulse_stale_nodes{pod="c1"}', values: 2x48}
    promql_expr_test:
      - eval_time: 4h
        expr: count by (alertname, policy) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="NodepulseRepairFailed",policy="failed"}', value: 1}
          - {labels: '{alertname="NodepulseRepairFailed",policy="in-vain"}', value: 1}
          - {labels: '{alertname="NodepulseRepairPostponed",policy="thrice"}', value: 1}
          - {labels: '{alertname="NodepulseDrainStuck"}', value: 1}
          - {labels: '{alertname="NodepulseBudgetFull",policy="stalled"}', value: 1}
          - {labels: '{alertname="NodepulseBudgetFull",policy="zoned"}', value: 1}
          - {labels: '{alertname="NodepulseHeartbeatsStale"}', value: 1}
  - name: the cluster's budget fires once no policy's repairs succeed
    interval: 5m
    input_series:
      - {series: 'nodepulse_leader{pod="c1"}', values: 1x13}
      - {series: 'nodepulse_withheld_nodes{pod="c1",policy="p",action="a",reason="ClusterMaxDisrupted"}', values: 1x13}
    promql_expr_test:
      - eval_time: 65m
        expr: count by (alertname, policy) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="NodepulseBudgetFull",policy="p"}', value: 1}]
  - name: a held node fires no alert until its hold is overdue, and then only that one
    interval: 1m
    input_series:
      - {series: 'nodepulse_leader{pod="c1"}', values: 1x60}
      - {series: 'nodepulse_hold_overdue{pod="c1",node="b",target_node="a"}', values: 0x40 1x19}
      - {series: 'nodepulse_condition_state{node="a",policy="p",type="T",state="unhealthy"}', values: 1x60}
      - {series: 'nodepulse_condition_state{node="a",policy="p",type="U",state="unknown"}', values: 1x60}
      - {series: 'nodepulse_node_writes_total{node="a",pod="a1",outcome="failed"}', values: 0+1x60}
      - {series: 'nodepulse_watch_errors_total{node="a",pod="a1",resource="nodes"}', values: 0+1x60}
      - {series: 'nodepulse_condition_state{node="b",policy="p",type="T",state="unhealthy"}', values: 1x60}
    promql_expr_test:
      - eval_time: 39m
        expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="NodepulseConditionUnhealthy",node="b"}', value: 1}]
      - eval_time: 60m
        expr: count by (alertname, node, target_node) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="NodepulseConditionUnhealthy",node="b"}', value: 1}
          - {labels: '{alertname="NodepulseHoldOverdue",target_node="a"}', value: 1}
  - name: a finally step that fails fires, even if its repair was deleted
    interval: 1m
    input_series:
      - {series: 'nodepulse_leader{pod="c1"}', values: 1x90}
      - {series: 'nodepulse_failed_finally{pod="c1",policy="p",action="a",target_node="n"}', values: 1x90}
      - {series: 'nodepulse_failed_finally_of_deleted_repairs_total{pod="c1"}', values: 0x9 1x80}
    promql_expr_test:
      - {eval_time: 30m, expr: 'count(ALERTS{alertname="NodepulseFinallyFailed"})', exp_samples: [{value: 2}]}
      - {eval_time: 90m, expr: 'count(ALERTS{alertname="NodepulseFinallyFailed"})', exp_samples: [{value: 1}]}
  - name: a pause fires after a day, and a cordoned dead node after a quarter of an hour
    interval: 1m
    input_series:
      - {series: 'nodepulse_leader{pod="c1"}', values: 1x1500}
      - {series: 'nodepulse_policy_paused{pod="c1",policy="forgotten"}', values: 1x700 stale _x5 1x793}
      - {series: 'nodepulse_policy_paused{pod="c1",policy="brief"}', values: 1x600 0x899}
      - {series: 'nodepulse_cordoned_dead_node{pod="c1",policy="p",action="a",target_node="n"}', values: 1x60}
    promql_expr_test:
      - eval_time: 20m
        expr: count by (alertname, target_node) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="NodepulseDeadNodeCordoned",target_node="n"}', value: 1}]
      - eval_time: 1450m
        expr: count by (alertname, policy) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="NodepulsePolicyPaused",policy="forgotten"}', value: 1}]
