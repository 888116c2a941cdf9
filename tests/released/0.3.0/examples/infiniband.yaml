# Reports an InfiniBand port that is not active or has vanished, and one whose error counters grow. network-links covers
# RoCE ports. After taking an adapter out on purpose, run `nodepulse ack NODE`.
# A port that is down and has had no link in this boot is taken to be uncabled. To notice such a port, or an adapter that is
# missing since the boot, set the first probe's minTargets to the number of cabled ports that your nodes have.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: infiniband
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  startupGraceSeconds: 600 # Time for the subnet manager to bring the ports up.
  probes:
  # A virtual function has no counters. One that a virtual machine was given should be up. One on its host, where it has
  # a physfn, may be waiting for a user. It comes and goes with Pods, so it is left out while it is active too, and is never
  # remembered.
  - name: state
    sysfs:
      glob: /sys/class/infiniband/*/ports/*
      attributes: [state, phys_state, link_layer, counters/link_downed, ../../device/physfn/vendor]
      rememberTargets: true
    where: >-
      self.text.link_layer == 'InfiniBand'
      && (!self.text.state.endsWith('DOWN')
        || ('counters/link_downed' in self.number ? self.number['counters/link_downed'] > 0
          : !('../../device/physfn/vendor' in self.text)))
      && !('../../device/physfn/vendor' in self.text && self.text.state.contains('ACTIVE'))
    expect: self.text.state.contains('ACTIVE')
    minTargets: 0
    reason: PortNotActive
    periodSeconds: 30
    onUnreachable: Error
  # The limits are for one hour: adjust them to what your fabric's vendor allows.
  - name: errors
    sysfs:
      glob: /sys/class/infiniband/*/ports/*
      attributes: [counters/link_downed, counters/symbol_error, counters/link_error_recovery,
        counters/local_link_integrity_errors, counters/excessive_buffer_overrun_errors, link_layer]
      windowSeconds: 3600
    where: self.text.link_layer == 'InfiniBand' && size(self.increase) > 0
    expect: >-
      self.increase[?'counters/link_downed'].orValue(0) < 2
      && self.increase[?'counters/symbol_error'].orValue(0) <= 120
      && self.increase[?'counters/link_error_recovery'].orValue(0) < 10
      && self.increase[?'counters/local_link_integrity_errors'].orValue(0) == 0
      && self.increase[?'counters/excessive_buffer_overrun_errors'].orValue(0) == 0
    messageExpression: >-
      'in an hour, ' + self.increase.filter(name, self.increase[name] > 0).sort()
      .map(name, name.replace('counters/', '') + ' grew by ' + string(self.increase[name])).join(', ')
    minTargets: 0
    reason: PortErrors
    periodSeconds: 60
    failureThreshold: 1
    onUnreachable: Error
  # A counter stops at its maximum, where it would hide further errors. "perfquery -R" resets it.
  - name: counters-full
    sysfs:
      glob: /sys/class/infiniband/*/ports/*
      attributes: [counters/link_downed, counters/symbol_error, counters/link_error_recovery, link_layer]
    where: self.text.link_layer == 'InfiniBand'
    expect: >-
      self.number[?'counters/link_downed'].orValue(0) != 255
      && self.number[?'counters/symbol_error'].orValue(0) != 65535
      && self.number[?'counters/link_error_recovery'].orValue(0) != 255
    minTargets: 0
    reason: ErrorCounterFull
    periodSeconds: 60
    failureThreshold: 1
    onUnreachable: Error
  conditions:
  - {type: InfiniBandPortDown, trueWhen: Failing, probes: [state]}
  - {type: InfiniBandErrors, trueWhen: Failing, probes: [errors, counters-full]}
