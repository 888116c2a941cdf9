apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../cni.yaml]
setup:
- observe: {plugin-pod: {count: 1, ready: 1}}
  expect: {conditions: {NetworkPluginReady: "True"}}
tests:
- name: a rolling update of the plugin goes unreported
  steps:
  - observe: {plugin-pod: {count: 1, ready: 0}}
    wait: 50s
  - observe: {plugin-pod: {count: 1, ready: 1}}
    wait: 1m
    expect: {conditions: {NetworkPluginReady: "True"}, events: []}
- name: a plugin that is down for a minute is reported
  steps:
  - observe: {plugin-pod: {count: 0, ready: 0}}
    wait: 1m
    expect: {conditions: {NetworkPluginReady: {status: "False", reason: PluginPodNotReady}}}
