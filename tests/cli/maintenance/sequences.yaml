apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [policy.yaml]
setup:
- {observe: {fault: {exists: false}, updates: {exists: false}}, wait: 10s}
tests:
- name: the next step follows a required one at once, even if the trigger has cleared
  steps:
  - {observe: {updates: {exists: true}}, wait: 12s, expect: {repair: {attempts: [pod]}}}
  - {observe: {updates: {exists: false}}, wait: 25s, expect: {repair: {attempts: [pod, drain, exec, reboot]}}}
  - wait: 2m
    expect: {cordoned: false, repair: {phase: Succeeded, attempts: [pod, drain, exec, reboot, verify, finally, finally]}}
- name: a drained node whose required step has failed is given back if it passes its tests
  steps:
  - {results: {steps: {install: Failed}}, observe: {updates: {exists: true}}, wait: 5m}
  - expect:
      cordoned: false
      repair: {phase: Failed, reason: RequiredStepFailed, attempts: [pod, drain, exec, finally, finally, verify], count: 1}
- name: a test that fails means not cured, and the next step follows
  steps:
  - {results: {pod: Failed}, observe: {fault: {exists: true}}, wait: 20s}
  - {observe: {fault: {exists: false}}, wait: 2h}
  - expect:
      cordoned: true
      repair:
        {phase: Failed, reason: TestFailed, waitsForAck: true, attempts: [exec, restartUnit, verify, drain, reboot, verify, finally]}
  - {do: ack, wait: 10s, expect: {cordoned: false}}
- name: a repair that resumes further on makes the required steps again
  steps:
  - {observe: {fault: {exists: true}}, wait: 20s}
  - {observe: {fault: {exists: false}}, wait: 2m, expect: {repair: {phase: Succeeded, attempts: [exec, restartUnit, verify, finally]}}}
  - {observe: {fault: {exists: true}}, wait: 40s, expect: {repair: {attempts: [exec, drain, reboot]}}}
- name: a Pod that cannot be made is named before anything is done
  steps:
  - {results: {steps: {diagnose: Refused}}, observe: {fault: {exists: true}}, wait: 6m}
  - expect: {cordoned: false, repair: {phase: Failed, reason: StepNotPossible, message: diagnose, attempts: []}}
- name: finally runs when the window closes
  start: 2026-01-05T12:25:00Z
  steps:
  - {results: {drain: TimedOut}, observe: {updates: {exists: true}}, wait: 6m}
  - expect: {cordoned: false, repair: {phase: Cancelled, reason: WindowClosed, attempts: [pod, drain, finally, finally]}}
- name: finally runs after a cancel, each step whatever became of the one before, and keeps the node meanwhile
  steps:
  - {results: {drain: TimedOut, steps: {unset: TimedOut}}, observe: {updates: {exists: true}}, wait: 1m}
  - {set: {annotations: {nodepulse.io/exempt: "true"}}, wait: 4m, expect: {cordoned: true, repair: {phase: Running, reason: Finally}}}
  - wait: 3m
    expect:
      cordoned: false
      repair: {reason: Exempt, message: finally step 1 has failed, results: [Completed, Cancelled, TimedOut, Completed]}
- name: finally runs on another node when the Node is deleted
  steps:
  - {results: {drain: TimedOut}, observe: {updates: {exists: true}}, wait: 1m}
  - {do: delete, wait: 1m, expect: {repair: {reason: NodeDeleted, results: [Completed, Cancelled, Completed, Skipped]}}}
- name: an install that kills its node stops the rollout, also once the Node is deleted
  nodes: [a, b]
  maxDisruptedNodes: 1
  steps:
  - {results: {steps: {install: TimedOut}}, observe: {updates: {exists: true}}, wait: 1m}
  - {node: a, do: powerOff, wait: 12m}
  - {node: a, do: delete, wait: 2m}
  - {node: b, expect: {repair: Absent}}
- name: maintenance that waits at its gate gives way to the repair of a fault
  steps:
  - {results: {steps: {set: TimedOut}}, observe: {updates: {exists: true}}, wait: 1m}
  - {observe: {fault: {exists: true}}, wait: 1m, expect: {repair: {action: fix, count: 2}}}
- name: a test that a restart of the agent cuts short runs again
  steps:
  - {results: {steps: {check: TimedOut}}, run: patch, wait: 2m}
  - {do: stopAgent, wait: 10s}
  - {results: {steps: {check: Completed}}, do: startAgent, wait: 10m, expect: {cordoned: false, repair: Succeeded}}
