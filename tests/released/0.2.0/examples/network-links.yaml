# Reports a network card that has lost its link or keeps losing it, and a bond that has lost a member.
# A port that is switched off, or has had no link in this boot, is taken to be unused. To notice such a port or a card
# that is gone, set the first probe's minTargets to the number of links that your nodes have.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: network-links
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  startupGraceSeconds: 300
  probes:
  # Only an interface with hardware behind it has a device. Leaving out Pods' interfaces by name just saves work.
  # The lowest bit of flags says that the interface is switched on.
  - name: carrier
    sysfs:
      glob: /sys/class/net/*
      exclude: ["**/{lo,veth*,cali*,lxc*,eni*,azv*,gke*}"]
      attributes: [operstate, carrier, carrier_up_count, flags, device/uevent]
    where: >-
      'device/uevent' in self.text && int(self.number.flags) % 2 == 1
      && (!(self.text.operstate in ['down', 'lowerlayerdown']) || self.number.carrier_up_count > 0)
    expect: self.number.carrier == 1
    messageExpression: self.target + ' has lost its link'
    minTargets: 0
    reason: NoCarrier
  - name: flaps
    sysfs:
      glob: /sys/class/net/*
      exclude: ["**/{lo,veth*,cali*,lxc*,eni*,azv*,gke*}"]
      attributes: [carrier_down_count, device/uevent]
      windowSeconds: 600
    where: "'device/uevent' in self.text"
    expect: self.increase.carrier_down_count < 4
    messageExpression: self.target + ' lost its link ' + string(self.increase.carrier_down_count) + ' times in 10 minutes'
    minTargets: 0
    reason: CarrierUnstable
    periodSeconds: 30
    failureThreshold: 1
  - name: bond-members
    sysfs:
      glob: /sys/class/net/*/bonding_slave
      attributes: [mii_status]
    expect: self.text.mii_status == 'up'
    minTargets: 0
    reason: BondMemberDown
    periodSeconds: 30
  conditions:
  - {type: LinkDown, trueWhen: Failing, probes: [carrier]}
  - {type: LinkFlapping, trueWhen: Failing, probes: [flaps]}
  - {type: BondDegraded, trueWhen: Failing, probes: [bond-members]}
