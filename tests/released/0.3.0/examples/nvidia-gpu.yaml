# Watches NVIDIA GPUs without calling the driver. It needs the chart value agent.privileged=true.
#
# GPUFault is True once the driver logs a fault that calls for a reset, until the node reboots or you run
# `nodepulse ack NODE`. GPUsMissing is True while the node offers Pods fewer GPUs than it should have.
#
# The kernel's log quotes the names of Pods' processes and files. So that no such name passes for a fault, each log
# probe has wholeRecord, and each pattern spells out the start of the record: see docs/probes/logs.md first.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: nvidia-gpu
spec:
  nodeSelector:
    # The GPU Operator sets this label. A node pool's own is better: it stays when the last GPU is gone.
    matchLabels: {nvidia.com/gpu.present: "true"}
  startupGraceSeconds: 900 # Time to install the driver and start the device plugin.
  probes:
  # The codes for which NVIDIA's Xid catalogue asks for a reset or a restart, and 48 and 74, which have procedures of
  # their own. Among them: 48, 95 and 140, uncorrectable memory errors; 79, fallen off the bus; 119 and 120, failed
  # firmware. Also 54, a loose power cable, and 175, hung memory, on which the driver marks the GPU for a reset.
  # Codes that a faulty program causes or that need no action, such as 13, 31, 43, 63, 92 and 94, are left out.
  # lookbackSeconds is long enough to read the log from the boot on.
  - name: fatal-xid
    log:
      source: Kernel
      wholeRecord: true
      pattern: '^NVRM: Xid \((?:PCI:)?[0-9a-f]{4,}:[\w :.-]+\): (46|48|54|62|64|74|79|95|109|110|119|120|136|140|143|151|155|156|158|175),'
      lookbackSeconds: 31536000
    reason: FatalXid
  # Xids 144 to 150 are NVLink errors, which say themselves whether they are fatal.
  - name: fatal-nvlink
    log:
      source: Kernel
      wholeRecord: true
      pattern: '^NVRM: Xid \((?:PCI:)?[0-9a-f]{4,}:[\w :.-]+\): (14[4-9]|150), (?:pid=.*, )?[\w /]+ Fatal +XC\d+ +i\d+ +Link '
      lookbackSeconds: 31536000
    reason: FatalNVLinkError
  - name: fatal-sxid
    log:
      source: Kernel
      wholeRecord: true
      pattern: '^nvidia-nvswitch\d+: SXid \([\w:.]+\): (\d+), Fatal, '
      lookbackSeconds: 31536000
    reason: FatalSXid
  # With Xid 154, recent drivers say themselves that a GPU needs a reset, a drain or a reboot. Action 0x5 is
  # about an IMEX domain, which spans nodes.
  - name: recovery-needed
    log:
      source: Kernel
      wholeRecord: true
      pattern: '^NVRM: Xid \((?:PCI:)?[0-9a-f]{4,}:[\w :.-]+\): 154, .*GPU recovery action changed from .* to 0x[1-4]\b'
      lookbackSeconds: 31536000
    reason: GPURecoveryNeeded
  # A GPU that is gone when the driver loads gets no Xid. The driver then writes several lines in one record.
  - name: off-the-bus
    log:
      source: Kernel
      wholeRecord: true
      pattern: '^NVRM: (?:GPU (?:at )?[0-9a-f:.]+ (?:GPU )?has|The NVIDIA GPU (?s:.*)) fallen off the bus'
      lookbackSeconds: 31536000
    reason: GPUOffTheBus
  # The second number is the cause. 0x51 is a lack of memory and 0x64 a signal, which a Pod can bring about by itself.
  # A GPU to which the firmware gave no address range fails earlier, with the second message.
  - name: init-failed
    log:
      source: Kernel
      wholeRecord: true
      pattern: '^NVRM: (?:GPU [0-9a-f:.]+ )?RmInitAdapter failed! \(|^NVRM: This PCI I/O region assigned to your NVIDIA device is invalid'
      excludePattern: ':0x(51|64):'
      lookbackSeconds: 31536000
    reason: GPUInitFailed
  - name: any-xid
    log:
      source: Kernel
      wholeRecord: true
      pattern: '^(?:NVRM: |nvidia-nvswitch\d+: S)Xid \((?:PCI:)?[0-9a-f]{4,}:[\w :.-]+\): \d+,'
    reason: Xid

  # It counts what the device plugin or the DRA driver offers, and knows of time slicing, MPS and MIG. A GPU that the
  # driver never found is in none of NVIDIA's own figures, so label your node pools with how many they have.
  - name: advertised
    node: {}
    expect: >-
      self.nvidiaGPUs.missing == 0
      && self.nvidiaGPUs.count >= int(self.metadata.labels[?'example.com/gpu-count'].orValue('1'))
    reason: TooFewGPUs
    periodSeconds: 30
    failureThreshold: 10 # The count is 0 for a moment whenever the kubelet or the device plugin restarts.
  conditions:
  - type: GPUFault
    trueWhen: Failing
    probes: [fatal-xid, fatal-nvlink, fatal-sxid, recovery-needed, off-the-bus, init-failed]
  - {type: GPUsMissing, trueWhen: Failing, probes: [advertised]}
