apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: planned.yaml
nodes: [{name: a, labels: {pool: a}}]
tests:
- name: a node with the condition is labelled
  steps:
  - {set: {conditions: {LogProblem: "True"}}, wait: 5s, expect: {labels: {example.com/marked: "false"}}}
