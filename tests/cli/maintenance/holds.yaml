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
