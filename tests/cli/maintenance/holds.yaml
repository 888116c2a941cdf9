apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [policy.yaml]
setup:
- {observe: {fault: {exists: false}, updates: {exists: false}}, wait: 10s}
tests:
- name: a held node is left alone, and is given back only once it is well
  steps:
  - {do: hold, wait: 10s, expect: {cordoned: true, annotations: {karpenter.sh/do-not-disrupt: "true"}, events: [Held]}}
  - {observe: {fault: {exists: true}, updates: {exists: true}}, wait: 10m, expect: {repair: Absent}}
  - {do: release, expect: {held: true}}
  - {observe: {fault: {exists: false}}, do: powerOff, wait: 2h}
  - {do: release, expect: {held: true, repair: Absent}}
  - {do: powerOn, wait: 2m}
  - {do: release, wait: 5s, expect: {held: false, cordoned: false, annotations: {karpenter.sh/do-not-disrupt: Absent}}}
- name: holds wait for the cluster's budget
  nodes: [a, b]
  maxDisruptedNodes: 1
  steps:
  - {do: hold, wait: 1m}
  - {node: b, expect: {held: true, cordoned: false}}
  - {node: a, do: release, wait: 10s, expect: {cordoned: false}}
  - {node: b, expect: {cordoned: true}}
- name: a hold takes a node over from a repair, whose finally steps run
  steps:
  - {results: {drain: TimedOut}, observe: {updates: {exists: true}}, wait: 1m}
  - do: hold
    wait: 1m
    expect: {cordoned: true, repair: {phase: Cancelled, reason: OnHold, attempts: [pod, drain, finally, finally]}}
- name: a node that was held during its test takes it again before it is given back
  steps:
  - {results: {steps: {check: TimedOut}}, observe: {updates: {exists: true}}, wait: 1m}
  - {observe: {updates: {exists: false}}, wait: 1m}
  - {do: hold, wait: 10m, expect: {repair: {phase: Failed, reason: OnHold}}}
  - {results: {steps: {check: Completed}}, do: release, expect: {held: false, cordoned: true}}
  - wait: 1m
    expect: {cordoned: false, repair: {attempts: [pod, drain, exec, reboot, verify, finally, finally, verify]}}
- name: holding the node that an update has just broken does not let the rollout go on
  nodes: [a, b]
  maxDisruptedNodes: 2
  steps:
  - {observe: {updates: {exists: true}}, wait: 1m}
  - {node: a, observe: {fault: {exists: true}}, wait: 1m}
  - {node: a, do: hold, wait: 10m}
  - {node: b, expect: {repair: Absent}}
- name: a hold during the install neither skips the test nor lets the rollout go on
  nodes: [a, b]
  maxDisruptedNodes: 2
  steps:
  - {results: {steps: {install: TimedOut, check: Failed}}, observe: {updates: {exists: true}}, wait: 1m}
  - {node: a, do: hold, wait: 7m}
  - {node: a, do: release, wait: 10m, expect: {cordoned: true, repair: Failed}}
  - {node: b, expect: {repair: Absent}}
- name: a hold stops the test of a failed repair, which runs again afterwards
  steps:
  - {results: {steps: {install: Failed, check: TimedOut}}, run: patch, wait: 2m}
  - {do: hold, wait: 20s}
  - {do: powerOff, results: {steps: {check: Completed}}, wait: 1h}
  - {do: powerOn, wait: 3m}
  - {do: release, wait: 1h, expect: {cordoned: false, repair: {waitsForAck: false}}}
- name: a fault that returns just after a release is repaired from the next step on
  steps:
  - {observe: {fault: {exists: true}}, wait: 30s}
  - {do: hold, observe: {fault: {exists: false}}, wait: 1m}
  - {do: release, wait: 5s}
  - {observe: {fault: {exists: true}}, wait: 1m, expect: {cordoned: true, repair: {count: 2, attempts: [exec, drain, reboot]}}}
- name: a node that fails its test after the release stays out, although its repair had not drained it
  steps:
  - {observe: {fault: {exists: true}}, wait: 30s}
  - {do: hold, results: {steps: {diagnose: Failed}}, observe: {fault: {exists: false}}, wait: 1m}
  - {do: release, wait: 1h, expect: {cordoned: true}}
---
apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../../../examples/actions/dead-node-remediator.yaml]
tests:
- name: held nodes that are switched off do not halt the repair of another
  nodes: [a, b, c, d, e, f, g, h]
  maxDisruptedNodes: 8
  steps:
  - {node: [b, c, d, e], do: hold, wait: 5m}
  - {node: [a, b, c, d, e], do: powerOff, wait: 12m}
  - {node: a, expect: {repair: Running, withheld: {remediate: {OnHold: 4}}}}
