apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../network-links.yaml]
tests:
- name: a link that was up and is lost is reported, and one that was never cabled is not
  steps:
  - observe:
      carrier:
        targets:
          /sys/class/net/eth0:
            text: {device/uevent: DRIVER=ice, flags: "0x1003", operstate: down, carrier: "0", carrier_up_count: "0"}
    expect: {conditions: {LinkDown: "False"}}
  - observe:
      carrier:
        targets:
          /sys/class/net/eth0:
            text: {device/uevent: DRIVER=ice, flags: "0x1003", operstate: down, carrier: "0", carrier_up_count: "1"}
    wait: 30s
    expect: {conditions: {LinkDown: {status: "True", message: eth0 has lost its link}}}
- name: four losses in ten minutes are flapping
  steps:
  - observe:
      flaps:
        targets:
          /sys/class/net/eth0:
            text: {device/uevent: DRIVER=ice, carrier_down_count: "9"}
    expect: {conditions: {LinkFlapping: "False"}}
  - observe:
      flaps:
        targets:
          /sys/class/net/eth0:
            text: {device/uevent: DRIVER=ice, carrier_down_count: "13"}
    wait: 30s
    expect: {conditions: {LinkFlapping: {status: "True", message: lost its link 4 times}}}
  - wait: 10m
    expect: {conditions: {LinkFlapping: "False"}}
- name: a bond that has lost a member is degraded
  steps:
  - observe:
      bond-members:
        targets:
          /sys/class/net/eth0/bonding_slave: {text: {mii_status: up}}
          /sys/class/net/eth1/bonding_slave: {text: {mii_status: down}}
    wait: 90s
    expect: {conditions: {BondDegraded: {status: "True", message: eth1}}}
- name: a card that is switched off after it had a link is reported
  steps:
  - observe:
      carrier:
        targets:
          /sys/class/net/eth0: {text: {device/uevent: DRIVER=ice, flags: "0x1003", operstate: up, carrier: "1"}}
    expect: {conditions: {LinkDown: "False"}}
  - observe:
      carrier:
        targets:
          /sys/class/net/eth0: {text: {device/uevent: DRIVER=ice, flags: "0x1002", operstate: down}}
    wait: 30s
    expect: {conditions: {LinkDown: {status: "True", message: eth0 has operstate=down}}}
- name: an interface that comes and goes with Pods may vanish, but not lose its link
  steps:
  - observe:
      carrier:
        targets:
          /sys/class/net/ens6:
            text: {device/uevent: "DRIVER=ena\nPCI_CLASS=20000", flags: "0x1003", operstate: up, carrier: "1"}
          /sys/class/net/ens1f0v0:
            text: {device/uevent: DRIVER=iavf, device/physfn/vendor: "0x8086", flags: "0x1003", operstate: up, carrier: "1"}
          /sys/class/net/ens1f0r0:
            text: {device/uevent: DRIVER=mlx5_core, phys_port_name: pf0vf0, flags: "0x1003", operstate: up, carrier: "1"}
          /sys/class/net/enP1s1:
            text: {device/uevent: DRIVER=mlx5_core, master/device/uevent: DRIVER=hv_netvsc, flags: "0x1803", operstate: up, carrier: "1"}
    expect: {conditions: {LinkDown: "False"}}
  - observe: {carrier: {targets: {}}}
    wait: 5m
    expect: {conditions: {LinkDown: "False"}}
  - observe:
      carrier:
        targets:
          /sys/class/net/ens6:
            text: {device/uevent: DRIVER=ena, flags: "0x1003", operstate: down, carrier: "0", carrier_up_count: "1"}
    wait: 30s
    expect: {conditions: {LinkDown: {status: "True", message: ens6 has lost its link}}}
