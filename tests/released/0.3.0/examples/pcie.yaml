# Reports a GPU, an accelerator, a network card or an NVMe disk whose PCIe link has fewer lanes than both the card and
# its slot have, as after a bad contact. It also reports a fatal PCIe error of any device, for an hour.
# A link's speed is not checked, since an idle GPU lowers it. Some desktop GPUs drop lanes too: exclude those.
# Only the link next to the card is checked, not one above a PCIe switch, which some AMD GPUs have built in.
# A probe takes 1,024 targets at most, so on a node with more PCI functions (SR-IOV), narrow the globs.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: pcie
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  probes:
  # The classes are 0x0108 (NVMe), 0x02 (network), 0x03 (display) and 0x12 (accelerator). ".." is the slot's port. A
  # virtual function shows a width of 0, a device that does not answer one of 63, and QEMU's emulated port one of 32.
  - name: width
    sysfs:
      glob: /sys/bus/pci/devices/*
      attributes: [class, current_link_width, max_link_width, ../max_link_width, power/runtime_status]
    where: >-
      ['0x0108', '0x02', '0x03', '0x12'].exists(prefix, self.text.class.startsWith(prefix))
      && self.text[?'power/runtime_status'].orValue('') != 'suspended'
      && (self.number.?current_link_width.orValue(0) == 63
        || ['current_link_width', 'max_link_width', '../max_link_width'].all(name,
          name in self.number && self.number[name] >= 1 && self.number[name] <= 16))
    expect: >-
      self.number.current_link_width != 63
      && self.number.current_link_width >= [self.number.max_link_width, self.number['../max_link_width']].min()
    messageExpression: >-
      self.number.current_link_width == 63 ? self.target + ' does not answer'
      : self.target + ' runs at x' + self.text.current_link_width + '; the card has x' + self.text.max_link_width
      + ' and the slot x' + self.text['../max_link_width']
    minTargets: 0
    reason: LinkTooNarrow
    periodSeconds: 120
    timeoutSeconds: 30
    failureThreshold: 2
    onUnreachable: Error
  - name: fatal-errors
    sysfs:
      glob: /sys/bus/pci/devices/*
      attributes: [aer_dev_fatal]
      windowSeconds: 3600
    where: has(self.number.aer_dev_fatal)
    expect: self.increase.aer_dev_fatal == 0
    minTargets: 0
    reason: FatalError
    periodSeconds: 120
    timeoutSeconds: 30
    failureThreshold: 1
    onUnreachable: Error
  conditions:
  - {type: PCIeLinkDegraded, trueWhen: Failing, probes: [width]}
  - {type: PCIeErrors, trueWhen: Failing, probes: [fatal-errors]}
