apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../infiniband.yaml]
tests:
- name: a port that was up and has gone down is reported, and one that was never cabled is not
  steps:
  - observe:
      state:
        targets:
          /sys/class/infiniband/mlx5_0/ports/1:
            text: {link_layer: InfiniBand, state: "1: DOWN", counters/link_downed: "0"}
    expect: {conditions: {InfiniBandPortDown: "False"}}
  - observe:
      state:
        targets:
          /sys/class/infiniband/mlx5_0/ports/1:
            text: {link_layer: InfiniBand, state: "1: DOWN", counters/link_downed: "1"}
    wait: 90s
    expect: {conditions: {InfiniBandPortDown: {status: "True", message: "state=1: DOWN"}}}
- name: a counter that is full can show no growth, and is reported
  steps:
  - observe:
      counters-full:
        targets:
          /sys/class/infiniband/mlx5_0/ports/1:
            text: {link_layer: InfiniBand, counters/symbol_error: "65535"}
    expect: {conditions: {InfiniBandErrors: {status: "True", reason: ErrorCounterFull}}}
- name: errors count by their growth within an hour
  steps:
  - observe: {counters-full: {targets: {}}}
  - observe:
      errors:
        targets:
          /sys/class/infiniband/mlx5_0/ports/1:
            text: {link_layer: InfiniBand, counters/symbol_error: "5000"}
    expect: {conditions: {InfiniBandErrors: "False"}}
  - observe:
      errors:
        targets:
          /sys/class/infiniband/mlx5_0/ports/1:
            text: {link_layer: InfiniBand, counters/symbol_error: "5121"}
    wait: 1m
    expect: {conditions: {InfiniBandErrors: {status: "True", message: symbol_error grew by 121}}}
  - wait: 1h
    expect: {conditions: {InfiniBandErrors: "False"}}
- name: an adapter that falls off the bus is reported until an ack, and a virtual function that goes to a Pod is not
  steps:
  - observe:
      state:
        targets:
          /sys/class/infiniband/mlx5_0/ports/1: &active {text: {link_layer: InfiniBand, state: "4: ACTIVE"}}
          /sys/class/infiniband/mlx5_1/ports/1:
            text: {link_layer: InfiniBand, state: "4: ACTIVE", ../../device/physfn/vendor: "0x15b3"}
    expect: {conditions: {InfiniBandPortDown: "False"}}
  - observe: {state: {targets: {/sys/class/infiniband/mlx5_0/ports/1: *active}}}
    wait: 5m
    expect: {conditions: {InfiniBandPortDown: "False"}}
  - observe: {state: {targets: {}}}
    wait: 90s
    expect: {conditions: {InfiniBandPortDown: {status: "True", message: mlx5_0/ports/1 is gone}}}
  - do: stopAgent
  - do: startAgent
    wait: 5m
    expect: {conditions: {InfiniBandPortDown: "True"}}
  - do: ack
    wait: 30s
    expect: {conditions: {InfiniBandPortDown: "False"}}
