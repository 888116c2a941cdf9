apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../slow-pleg.yaml]
setup:
- observe: {progress: {increase: 30}}
tests:
- name: slow relists are reported, and a first run with nothing to compare is not
  steps:
  - observe: {relist: {increase: 0}}
    expect: {conditions: {PLEGSlow: "False"}}
  - observe: {relist: {increase: 60, quantile: 2.5}}
    wait: 3m
    expect: {conditions: {PLEGSlow: {status: "True", reason: RelistSlow}}}
- name: a kubelet that does not answer is Unknown
  steps:
  - observe: {relist: {unreachable: connection refused}}
    wait: 3m
    expect: {conditions: {PLEGSlow: Unknown}}
- name: a kubelet that finishes no relist is stuck
  steps:
  - observe: {relist: {increase: 0}, progress: {increase: 0}}
    wait: 90s
    expect: {conditions: {PLEGSlow: {status: "True", reason: RelistStuck}}}
- name: a kubelet whose relists all fail is stuck too
  steps:
  - observe: {relist: {increase: 300, quantile: 0.005}, progress: {increase: 30, quantile: 1.75}}
    expect: {conditions: {PLEGSlow: "False"}}
  - observe: {progress: {increase: 30, quantile: 10}}
    wait: 90s
    expect: {conditions: {PLEGSlow: {status: "True", reason: RelistStuck}}}
