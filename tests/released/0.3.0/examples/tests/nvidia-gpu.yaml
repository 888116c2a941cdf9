apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../nvidia-gpu.yaml]
nodes:
- labels: {nvidia.com/gpu.present: "true", nvidia.com/gpu.count: "8"}
  capacity: {nvidia.com/gpu: "8"}
tests:
- name: a GPU that the device plugin has withdrawn is missing after five minutes
  steps:
  - expect: {conditions: {GPUsMissing: "False"}}
  - set: {allocatable: {nvidia.com/gpu: "7"}}
    wait: 4m
    expect: {conditions: {GPUsMissing: "False"}}
  - wait: 1m
    expect: {conditions: {GPUsMissing: {status: "True", message: 7 of 8 nvidia.com/gpu}}}
- name: ordinary lines are no fault, although some resemble one
  steps:
  - log:
    - 'NVRM: loading NVIDIA UNIX x86_64 Kernel Module  550.127.05  Tue Oct  8 03:22:07 UTC 2024'
    - 'NVRM: GPU at PCI:0000:3b:00: GPU-9c0e1a52-3d1b-47aa-8a0e-5b7f2c6d4e10'
    - 'nvidia-uvm: Loaded the UVM driver, major device number 511.'
    - 'NVRM: GPU 0000:3b:00.0: RmInitAdapter failed! (0x20:0x51:700)'
    expect: {conditions: {GPUFault: "False"}, events: []}
- name: each fault of the hardware sets the condition
  steps: # Each ack clears the fault before it.
  - do: ack
    log: 'NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.'
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: FatalXid}}, events: [FatalXid, Xid]}
  - do: ack
    log: 'NVRM: Xid (PCI:0000:3b:00): 119, pid=5123, name=nvidia-smi, Timeout after 6s of waiting for RPC response from GPU0 GSP!'
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: FatalXid}}, events: [FatalXid, Xid]}
  - do: ack
    log: 'NVRM: Xid (PCI:0000:3b:00 GPU-I:05 GPU-CI:00): 95, pid=7062, name=python, Uncontained: LTC TAG (0x2,0x0). RST: Yes, D-RST: No'
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: FatalXid}}, events: [FatalXid, Xid]}
  - do: ack
    log: 'NVRM: Xid (PCI:0009:01:00): 149, NETIR_LINK_EVT  Fatal   XC0 i0 Link 08 (0x004505c6 0x00000000)'
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: FatalNVLinkError}}, events: [FatalNVLinkError, Xid]}
  - do: ack
    log: 'NVRM: Xid (PCI:0009:01:00): 145, pid=7062, name=python, RLW_SRC_TRACK Fatal XC1 i0 Link 17 (0x040a28e2)'
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: FatalNVLinkError}}, events: [FatalNVLinkError, Xid]}
  - do: ack
    log: 'NVRM: Xid (PCI:0009:01:00): 146, TLW_RX/TLW_RX_PIPE0 Fatal XC0 i0 Link 03 (0x0000000a 0x00000004)'
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: FatalNVLinkError}}, events: [FatalNVLinkError, Xid]}
  - do: ack
    log: 'NVRM: Xid (PCI:0009:01:00): 150, MSE Degraded Fatal XC0 i0 Link -1 (0x00000000 0x00000000)'
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: FatalNVLinkError}}, events: [FatalNVLinkError, Xid]}
  - do: ack
    log: 'nvidia-nvswitch2: SXid (PCI:0000:c5:00.0): 10003, Fatal, unhandled interrupt in f(1)'
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: FatalSXid}}, events: [FatalSXid, Xid]}
  - do: ack
    log: 'nvidia-nvswitch2: SXid (PCI:0000:c5:00.0): 24007, Fatal, Link 12 sourcetrack timeout error'
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: FatalSXid}}, events: [FatalSXid, Xid]}
  - do: ack
    log: 'NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)'
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: GPURecoveryNeeded}}, events: [GPURecoveryNeeded, Xid]}
  - do: ack
    log: 'NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.'
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: GPUOffTheBus}}, events: [GPUOffTheBus]}
  - do: ack
    log: 'NVRM: GPU at 0000:3b:00.0 has fallen off the bus.'
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: GPUOffTheBus}}, events: [GPUOffTheBus]}
  - do: ack
    log: "NVRM: The NVIDIA GPU 0000:b3:00.0\nNVRM: (PCI ID: 10de:2330) installed in this system has\nNVRM: fallen off the bus and is not responding to commands."
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: GPUOffTheBus}}, events: [GPUOffTheBus]}
  - do: ack
    log: 'NVRM: GPU 0000:3b:00.0: RmInitAdapter failed! (0x62:0x65:2028)'
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: GPUInitFailed}}, events: [GPUInitFailed]}
  - do: ack
    log: "NVRM: This PCI I/O region assigned to your NVIDIA device is invalid:\nNVRM: BAR0 is 0M @ 0x0 (PCI:0000:3b:00.0)"
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: GPUInitFailed}}, events: [GPUInitFailed]}
  - do: ack
    log: 'NVRM: Xid (PCI:0000:3b:00): 46, pid=79, name=python, details'
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: FatalXid}}, events: [FatalXid, Xid]}
  - do: ack
    log: 'NVRM: Xid (PCI:0000:3b:00): 48, pid=79, name=python, details'
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: FatalXid}}, events: [FatalXid, Xid]}
  - do: ack
    log: 'NVRM: Xid (PCI:0000:3b:00): 54, pid=79, name=python, details'
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: FatalXid}}, events: [FatalXid, Xid]}
  - do: ack
    log: 'NVRM: Xid (PCI:0000:3b:00): 62, pid=79, name=python, details'
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: FatalXid}}, events: [FatalXid, Xid]}
  - do: ack
    log: 'NVRM: Xid (PCI:0000:3b:00): 64, pid=79, name=python, details'
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: FatalXid}}, events: [FatalXid, Xid]}
  - do: ack
    log: 'NVRM: Xid (PCI:0000:3b:00): 74, pid=79, name=python, details'
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: FatalXid}}, events: [FatalXid, Xid]}
  - do: ack
    log: 'NVRM: Xid (PCI:0000:3b:00): 79, pid=79, name=python, details'
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: FatalXid}}, events: [FatalXid, Xid]}
  - do: ack
    log: 'NVRM: Xid (PCI:0000:3b:00): 95, pid=79, name=python, details'
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: FatalXid}}, events: [FatalXid, Xid]}
  - do: ack
    log: 'NVRM: Xid (PCI:0000:3b:00): 109, pid=79, name=python, details'
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: FatalXid}}, events: [FatalXid, Xid]}
  - do: ack
    log: 'NVRM: Xid (PCI:0000:3b:00): 110, pid=79, name=python, details'
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: FatalXid}}, events: [FatalXid, Xid]}
  - do: ack
    log: 'NVRM: Xid (PCI:0000:3b:00): 119, pid=79, name=python, details'
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: FatalXid}}, events: [FatalXid, Xid]}
  - do: ack
    log: 'NVRM: Xid (PCI:0000:3b:00): 120, pid=79, name=python, details'
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: FatalXid}}, events: [FatalXid, Xid]}
  - do: ack
    log: 'NVRM: Xid (PCI:0000:3b:00): 136, pid=79, name=python, details'
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: FatalXid}}, events: [FatalXid, Xid]}
  - do: ack
    log: 'NVRM: Xid (PCI:0000:3b:00): 140, pid=79, name=python, details'
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: FatalXid}}, events: [FatalXid, Xid]}
  - do: ack
    log: 'NVRM: Xid (PCI:0000:3b:00): 143, pid=79, name=python, details'
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: FatalXid}}, events: [FatalXid, Xid]}
  - do: ack
    log: 'NVRM: Xid (PCI:0000:3b:00): 151, pid=79, name=python, details'
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: FatalXid}}, events: [FatalXid, Xid]}
  - do: ack
    log: 'NVRM: Xid (PCI:0000:3b:00): 155, pid=79, name=python, details'
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: FatalXid}}, events: [FatalXid, Xid]}
  - do: ack
    log: 'NVRM: Xid (PCI:0000:3b:00): 156, pid=79, name=python, details'
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: FatalXid}}, events: [FatalXid, Xid]}
  - do: ack
    log: 'NVRM: Xid (PCI:0000:3b:00): 158, pid=79, name=python, details'
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: FatalXid}}, events: [FatalXid, Xid]}
  - do: ack
    log: 'NVRM: Xid (PCI:0000:3b:00): 175, pid=79, name=python, details'
    wait: 5s
    expect: {conditions: {GPUFault: {status: "True", reason: FatalXid}}, events: [FatalXid, Xid]}
- name: a program's own errors are only Events, whatever it calls itself
  steps: # A condition that turned True would raise an Event that is not listed.
  - log: 'NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)'
    expect: {events: [Xid]}
  - log: 'NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from 0x0 (None) to 0x5 (Recover IMEX Domain)'
    expect: {events: [Xid]}
  - log: 'NVRM: Xid (PCI:0000:3b:00): 45, pid=48, name=a, channel 0x00000002 caused by previous Xid 79'
    expect: {events: [Xid]}
  - log: 'NVRM: Xid (PCI:0000:3b:00): 43, pid=48, name=a): 79, b, channel 0x00000002'
    expect: {events: [Xid]}
  - log: "NVRM: Xid (PCI:0000:3b:00): 43, pid=48, name=\nNVRM: Xid (a, ): 79, channel 0x00000002"
    expect: {events: [Xid]}
  - log: 'NVRM: Xid (PCI:0009:01:00): 145, RLW_REMAP Nonfatal XC0 i0 Link 02 (0x00000004)'
    expect: {events: [Xid]}
  - log: 'NVRM: Xid (PCI:0009:01:00): 145, pid=48, name=, a Fatal XC0 i, RLW_REMAP Nonfatal XC0 i0 Link 02'
    expect: {events: [Xid]}
  - log: 'nvidia-nvswitch0: SXid (PCI:0000:c1:00.0): 12028, Non-fatal, Link 32 egress non-posted PRIV error'
    expect: {events: [Xid]}
  - log: 'NVRM: Xid (PCI:0000:3b:00): 13, pid=79, name=python, details'
    expect: {events: [Xid]}
  - log: 'NVRM: Xid (PCI:0000:3b:00): 31, pid=79, name=python, details'
    expect: {events: [Xid]}
  - log: 'NVRM: Xid (PCI:0000:3b:00): 43, pid=79, name=python, details'
    expect: {events: [Xid]}
  - log: 'NVRM: Xid (PCI:0000:3b:00): 45, pid=79, name=python, details'
    expect: {events: [Xid]}
  - log: 'NVRM: Xid (PCI:0000:3b:00): 63, pid=79, name=python, details'
    expect: {events: [Xid]}
  - log: 'NVRM: Xid (PCI:0000:3b:00): 92, pid=79, name=python, details'
    expect: {events: [Xid]}
  - log: 'NVRM: Xid (PCI:0000:3b:00): 94, pid=79, name=python, details'
    expect: {events: [Xid]}
  - log: 'NVRM: Xid (PCI:0000:3b:00): 4, pid=79, name=python, details'
    expect: {events: [Xid]}
  - log: 'NVRM: Xid (PCI:0000:3b:00): 790, pid=79, name=python, details'
    expect: {events: [Xid]}
