apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata: {name: planned}
spec:
  nodeSelector: {matchLabels: {pool: a}}
  budget: {maxDisrupted: 1, haltAbove: 100%}
  actions:
  - {name: mark, when: {anyOf: [{type: LogProblem, status: "True"}]}, labels: {example.com/marked: "true"}}
  - {name: fence, when: {anyOf: [{type: Retired, status: "True"}]}, taint: {key: example.com/fenced, effect: NoSchedule}}
