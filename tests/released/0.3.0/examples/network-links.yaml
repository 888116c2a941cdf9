# Reports a network card that has lost its link, keeps losing it or has vanished, and a bond that has lost a member. After
# switching a port off on purpose, run `nodepulse ack NODE`. Exclude the cards that you move into Pods, and the
# Mellanox virtual functions that you move in a virtual machine, where they look like cards.
# A port that has had no link in this boot is taken to be unused. To notice such a port, or a card that is missing since the
# boot, set the first probe's minTargets to the number of physical links that your nodes have.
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
  # Some interfaces come and go on a sound node: virtual functions and their representors, what clouds attach for Pods,
  # Azure's accelerated ones (whose master has a device), and those on USB. They count only while they have no link, and so
  # are never remembered.
  - name: carrier
    sysfs:
      glob: /sys/class/net/*
      exclude: ["**/{lo,veth*,cali*,lxc*,eni*,azv*,gke*}"]
      attributes: [operstate, carrier, carrier_up_count, flags, device/uevent, device/physfn/vendor, master/device/uevent,
        phys_port_name]
      rememberTargets: true
    where: >-
      'device/uevent' in self.text && int(self.number.flags) % 2 == 1
      && (!(self.text.operstate in ['down', 'lowerlayerdown']) || self.number.carrier_up_count > 0)
      && (self.number.?carrier.orValue(0) == 0
        || !('device/physfn/vendor' in self.text || 'master/device/uevent' in self.text
          || ['vf', 'sf'].exists(kind, self.text.?phys_port_name.orValue('').contains(kind))
          || ['ena', 'gve', 'hv_netvsc', 'vif', 'virtio_net', 'iavf', 'igbvf', 'ixgbevf', 'cdc_ether', 'cdc_ncm', 'rndis_host']
            .exists(driver, 'DRIVER=' + driver in self.text['device/uevent'].split('\n'))))
    expect: self.number.carrier == 1
    messageExpression: self.target + ' has lost its link'
    minTargets: 0
    reason: NoCarrier
    onUnreachable: Error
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
    onUnreachable: Error
  - name: bond-members
    sysfs:
      glob: /sys/class/net/*/bonding_slave
      attributes: [mii_status]
      rememberTargets: true
    expect: self.text.mii_status == 'up'
    minTargets: 0
    reason: BondMemberDown
    periodSeconds: 30
    onUnreachable: Error
  conditions:
  - {type: LinkDown, trueWhen: Failing, probes: [carrier]}
  - {type: LinkFlapping, trueWhen: Failing, probes: [flaps]}
  - {type: BondDegraded, trueWhen: Failing, probes: [bond-members]}
