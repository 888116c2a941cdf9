apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../dns.yaml]
tests:
- name: a resolver is healthy as long as it gives an answer, even that there is no such name
  steps:
  - observe: {resolver: {responseCode: NXDOMAIN}}
    expect: {conditions: {DNSProblem: "False"}}
  - observe: {resolver: {responseCode: SERVFAIL}}
    wait: 90s
    expect: {conditions: {DNSProblem: {status: "True", reason: ResolverFailing}}}
  - observe: {resolver: {responseCode: NOERROR, answers: [192.0.2.1]}}
    wait: 30s
    expect: {conditions: {DNSProblem: "False"}}
