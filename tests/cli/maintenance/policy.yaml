apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata: {name: p}
spec:
  nodeSelector: {matchLabels: {kubernetes.io/os: linux}}
  probes:
  - {name: fault, file: {path: /fault}, expect: "!self.exists", failureThreshold: 1}
  - {name: updates, file: {path: /updates}, expect: "!self.exists", failureThreshold: 1}
  conditions:
  - {type: Broken, trueWhen: Failing, probes: [fault]}
  - {type: Outdated, trueWhen: Failing, severity: Notice, probes: [updates]}
  actions:
  - name: fix
    when: {anyOf: [{type: Broken, status: "True"}]}
    repair:
      steps:
      - {exec: {command: [collect]}, required: true}
      - restartUnit: {unit: a}
      - drain: {}
      - reboot: {}
      verify: [{pod: {template: diagnose}}]
      finally: [{exec: {command: [tidy]}}]
      verifySeconds: 10
  - name: patch
    when: {anyOf: [{type: Outdated, status: "True"}]}
    maintenanceWindows: [{start: "12:00", end: "12:30", except: ["2026-02-01"]}]
    repair:
      steps:
      - {pod: {template: set, runOn: OtherNode}, required: true, timeoutSeconds: 3600}
      - drain: {}
      - {exec: {command: [install]}, required: true}
      - reboot: {}
      verify: [{exec: {command: [check]}}]
      finally: [{pod: {template: unset, runOn: OtherNode}}, {exec: {command: [tidy]}}]
      verifySeconds: 10
  budget: {maxDisrupted: 100%, haltAbove: 100%, minIntervalSeconds: 0}
