# The schema of a test file, in the dialect of a CRD. docs/testing.md describes the format.
#
# `shorthand` names the field that a value stands for if it is not a map. A list may always be given as its only item.
definitions:
- &text {type: string, minLength: 1, maxLength: 1024}
- &texts {type: array, maxItems: 100, items: *text}
- &map {type: object, maxProperties: 100, additionalProperties: {type: string, maxLength: 1024}}
- &duration
  type: string
  pattern: ^([0-9]{1,7}[smhd]){1,4}$
  description: Give a number and its unit, such as 90s, 5m, 1h30m or 2d.
- &taints
  type: array
  maxItems: 100
  items:
    type: string
    pattern: ^[^=:\s]+(=[^=:\s]+)?:(NoSchedule|PreferNoSchedule|NoExecute)$
    description: Write a taint as kubectl does, such as example.com/disk=full:NoSchedule.
- &nodeFields
  labels: *map
  annotations: *map
  taints: *taints
  capacity: *map
  allocatable: *map
  cordoned: {type: boolean}
  conditions:
    type: object
    maxProperties: 100
    additionalProperties:
      type: object
      shorthand: status
      required: [status]
      properties: {status: {type: string, enum: ["True", "False", Unknown]}, reason: *text, message: *text}
- &surroundings
  start: {type: string}
  maxDisruptedNodes: {x-kubernetes-int-or-string: true}
  nodes:
    type: array
    minItems: 1
    maxItems: 50
    items:
      type: object
      shorthand: name
      properties:
        <<: *nodeFields
        name: {type: string, maxLength: 253, pattern: "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", description: Use a DNS name.}
        joined: {type: boolean}
        uptime: *duration
        podDevices: *texts
        podProcesses: {type: array, maxItems: 100, items: {type: integer, minimum: 1, maximum: 4194304}}
- &expect
  type: object
  minProperties: 1
  properties:
    conditions:
      type: object
      minProperties: 1
      additionalProperties:
        type: object
        shorthand: status
        minProperties: 1
        properties: {status: {type: string, enum: ["True", "False", Unknown, Absent]}, reason: *text, message: *text}
    probes:
      type: object
      minProperties: 1
      additionalProperties:
        type: object
        shorthand: verdict
        minProperties: 1
        properties: {verdict: {type: string, enum: [Pass, Fail, Error, Pending, Absent]}, message: *text}
    events:
      type: array
      maxItems: 100
      items:
        type: object
        shorthand: reason
        required: [reason]
        properties: {reason: *text, message: *text, type: {type: string, enum: [Normal, Warning]}}
    actions: {type: object, minProperties: 1, additionalProperties: {type: string, enum: [Applied, NotApplied]}}
    withheld:
      type: object
      minProperties: 1
      additionalProperties: {type: object, additionalProperties: {type: integer, minimum: 1}}
    taints: *taints
    cordoned: {type: boolean}
    labels: {<<: *map, minProperties: 1}
    annotations: {<<: *map, minProperties: 1}
    held: {type: boolean}
    exists: {type: boolean}
    repair:
      type: object
      shorthand: phase
      minProperties: 1
      properties:
        phase: {type: string, enum: [Running, Succeeded, Failed, Cancelled, Absent]}
        reason: *text
        message: *text
        action: *text
        attempts:
          type: array
          items: {type: string, enum: [restartUnit, exec, pod, drain, reboot, remediation, deleteNode, verify, finally]}
        results:
          type: array
          items: {type: string, enum: [Running, Completed, Failed, Refused, Skipped, TimedOut, Cancelled]}
        waitsForAck: {type: boolean}
        count: {type: integer, minimum: 0}
- &agentResult {type: string, enum: [Completed, Failed, TimedOut, Refused]}
- &controllerResult {type: string, enum: [Completed, Failed, Refused]}
- &steps
  type: array
  minItems: 1
  maxItems: 1000
  description: List what happens, and what you expect.
  items:
    type: object
    minProperties: 1
    properties:
      node: {<<: *texts, minItems: 1}
      set: {type: object, properties: *nodeFields}
      remove: {type: object, properties: {labels: *texts, annotations: *texts, taints: *texts, conditions: *texts}}
      results:
        type: object
        properties:
          restartUnit: *agentResult
          exec: *agentResult
          pod: *agentResult
          steps: {type: object, maxProperties: 100, additionalProperties: *agentResult}
          reboot: *agentResult
          drain: {type: string, enum: [Completed, TimedOut]}
          remediation: *controllerResult
          deleteNode: *controllerResult
      observe: {type: object, maxProperties: 1000}
      do:
        type: array
        maxItems: 8
        items: {type: string, enum: [ack, hold, release, reboot, powerOff, powerOn, stopAgent, startAgent, join, delete]}
      run: {type: object, shorthand: action, required: [action], properties: {action: *text, now: {type: boolean}}}
      log:
        type: object
        shorthand: lines
        properties:
          source: {type: string, enum: [Kernel, Journal, File]}
          path: *text
          unit: *text
          identifier: *text
          lines: {type: array, maxItems: 1000, items: {type: string, maxLength: 65536}}
          error: *text
      wait: *duration
      expect: *expect

type: object
required: [apiVersion, kind, policies, tests]
properties:
  <<: *surroundings
  apiVersion: {type: string, enum: [test.nodepulse.io/v1alpha1], description: Set it to test.nodepulse.io/v1alpha1.}
  kind: {type: string, enum: [PolicyTest], description: Set it to PolicyTest.}
  policies:
    <<: *texts
    minItems: 1
    description: List the files of the policies to test, by their paths from this file.
  setup: *steps
  tests:
    type: array
    minItems: 1
    maxItems: 200
    description: List the tests, each with a name and steps.
    items:
      type: object
      required: [name, steps]
      properties:
        <<: *surroundings
        name: {<<: *text, description: Say what the test shows.}
        steps: *steps
