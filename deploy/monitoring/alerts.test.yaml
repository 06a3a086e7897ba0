# Cases for `promtool test rules`. rules.json is the spec of alerts.yaml, which the test writes out.
rule_files: [rules.json]
evaluation_interval: 1m
tests:
  - name: A Machine with no Node, or whose Node has gone
    interval: 1m
    input_series:
      - {series: 'mapi_machine_created_timestamp_seconds{namespace="n", name="well", node="a"}', values: 9x70}
      - {series: 'mapi_machine_created_timestamp_seconds{namespace="n", name="bereft", node="b"}', values: 9x70}
      - {series: 'mapi_machine_created_timestamp_seconds{namespace="n", name="never"}', values: 9x70}
      - {series: 'kube_node_info{node="a"}', values: 1x70}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="MachineWithoutValidNode", alertstate="firing"}', eval_time: 59m}
      - expr: count by (name) (ALERTS{alertname="MachineWithoutValidNode", alertstate="firing"})
        eval_time: 61m
        exp_samples: [{labels: '{name="bereft"}', value: 1}, {labels: '{name="never"}', value: 1}]

  - name: Without kube-state-metrics, a Node that is named is believed
    interval: 1m
    input_series:
      - {series: 'mapi_machine_created_timestamp_seconds{namespace="n", name="well", node="a"}', values: 9x70}
      - {series: 'mapi_machine_created_timestamp_seconds{namespace="n", name="never"}', values: 9x70}
    promql_expr_test:
      - expr: count by (name) (ALERTS{alertname="MachineWithoutValidNode", alertstate="firing"})
        eval_time: 61m
        exp_samples: [{labels: '{name="never"}', value: 1}]

  - name: A Machine that does not run, through changes of phase and leader
    interval: 1m
    input_series:
      - series: mapi_machine_created_timestamp_seconds{namespace="n", name="slow", phase="Provisioning", pod="1"}
        values: 9x30 stale
      - series: mapi_machine_created_timestamp_seconds{namespace="n", name="slow", phase="Provisioned", pod="2"}
        values: _x33 9x40
      - {series: 'mapi_machine_created_timestamp_seconds{namespace="n", name="unserved"}', values: 9x70}
      - {series: 'mapi_machine_created_timestamp_seconds{namespace="n", name="well", phase="Running"}', values: 9x70}
      - {series: 'mapi_machine_created_timestamp_seconds{namespace="n", name="going", phase="Deleting"}', values: 9x70}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="MachineWithNoRunningPhase", alertstate="firing"}', eval_time: 59m}
      - expr: count by (name) (ALERTS{alertname="MachineWithNoRunningPhase", alertstate="firing"})
        eval_time: 61m
        exp_samples: [{labels: '{name="slow"}', value: 1}, {labels: '{name="unserved"}', value: 1}]

  - name: A deletion that never ends
    interval: 1m
    input_series:
      - {series: 'mapi_machine_created_timestamp_seconds{namespace="n", name="stuck", phase="Deleting"}', values: 9x370}
      - {series: 'mapi_machine_created_timestamp_seconds{namespace="n", name="gone", phase="Deleting"}', values: 9x300 stale}
      - {series: 'mapi_machine_created_timestamp_seconds{namespace="n", name="well", phase="Running"}', values: 9x370}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="MachineNotYetDeleted", alertstate="firing"}', eval_time: 359m}
      - expr: count by (name) (ALERTS{alertname="MachineNotYetDeleted", alertstate="firing"})
        eval_time: 361m
        exp_samples: [{labels: '{name="stuck"}', value: 1}]

  - name: A health check that stays short-circuited
    interval: 1m
    input_series:
      - {series: 'mapi_machinehealthcheck_short_circuit{namespace="n", name="stuck"}', values: 1x40}
      - {series: 'mapi_machinehealthcheck_short_circuit{namespace="n", name="recovered"}', values: 1x20 0x20}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="MachineHealthCheckUnterminatedShortCircuit", alertstate="firing"}', eval_time: 29m}
      - expr: count by (name) (ALERTS{alertname="MachineHealthCheckUnterminatedShortCircuit", alertstate="firing"})
        eval_time: 31m
        exp_samples: [{labels: '{name="stuck"}', value: 1}]

  - name: A controller that cannot watch, recovers, and then goes
    interval: 1m
    input_series:
      - {series: 'mapi_mao_collector_up{kind="mapi_machine_items"}', values: 0x9 1x9 stale}
    promql_expr_test:
      - expr: &blind count(ALERTS{alertname="MachineAPIOperatorMetricsCollectionFailing", alertstate="firing"})
        eval_time: 4m
      - {expr: *blind, eval_time: 6m, exp_samples: [{labels: '{}', value: 1}]}
      - {expr: *blind, eval_time: 19m}
      - {expr: *blind, eval_time: 26m, exp_samples: [{labels: '{}', value: 1}]}

  - name: A provider that stays down, and one that is swapped
    interval: 1m
    input_series:
      - {series: 'millwright_provider_up{namespace="n", url="down"}', values: 0x10}
      - {series: 'millwright_provider_up{namespace="n", url="swapped"}', values: 1x4 0x1 1x4}
    alert_rule_test:
      - {alertname: MachineProviderDown, eval_time: 4m}
      - alertname: MachineProviderDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {namespace: 'n', severity: warning, url: down}
            exp_annotations:
              summary: The provider at down has not answered for five minutes.
              description: >-
                Its Machines keep running, but none can be made or deleted. Look at its pod with
                `kubectl -n n get pods`.
