# Only the leader has these series. So that a change of leader restarts no alert's clock, the long
# rules look five minutes back, and all drop the pod's labels.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: millwright
  labels:
    prometheus: k8s
    role: alert-rules
spec:
  groups:
    - name: millwright
      rules:
        - alert: MachineWithoutValidNode
          # A Node counts as gone only while kube-state-metrics reports some other.
          expr: |
            group by (namespace, name) (
              last_over_time(mapi_machine_created_timestamp_seconds{node=""}[5m])
              or (
                last_over_time(mapi_machine_created_timestamp_seconds[5m])
                unless on (node) last_over_time(kube_node_info[5m])
                and on () last_over_time(kube_node_info[5m])
              )
            )
          for: 1h
          labels:
            severity: warning
          annotations:
            summary: Machine {{ $labels.name }} has had no Node for an hour.
            description: >-
              Either no Node ever joined, or it was removed. See what the Machine waits for with
              `kubectl -n {{ $labels.namespace }} describe machine {{ $labels.name }}`.
        - alert: MachineWithNoRunningPhase
          expr: |
            group by (namespace, name) (
              last_over_time(mapi_machine_created_timestamp_seconds{phase!="Running", phase!="Deleting"}[5m])
            )
          for: 1h
          labels:
            severity: warning
          annotations:
            summary: Machine {{ $labels.name }} has not been Running for an hour.
            description: >-
              It has failed, has no instance yet, or its Node has not joined, perhaps for want of an approved
              certificate. `kubectl -n {{ $labels.namespace }} describe machine {{ $labels.name }}` says which.
        - alert: MachineNotYetDeleted
          expr: |
            group by (namespace, name) (
              last_over_time(mapi_machine_created_timestamp_seconds{phase="Deleting"}[5m])
            )
          for: 6h
          labels:
            severity: warning
          annotations:
            summary: Machine {{ $labels.name }} has been Deleting for six hours.
            description: >-
              Its Waiting condition names the hook, disruption budget or cloud error in the way:
              `kubectl -n {{ $labels.namespace }} describe machine {{ $labels.name }}`.
        - alert: MachineHealthCheckUnterminatedShortCircuit
          expr: group by (namespace, name) (last_over_time(mapi_machinehealthcheck_short_circuit[5m]) == 1)
          for: 30m
          labels:
            severity: warning
          annotations:
            summary: MachineHealthCheck {{ $labels.name }} has repaired nothing for half an hour.
            description: >-
              More of its Machines are unhealthy than maxUnhealthy allows, so it leaves them all alone.
              Look for a cause that they share.
        - alert: MachineAPIOperatorMetricsCollectionFailing
          expr: absent(mapi_mao_collector_up) or min(mapi_mao_collector_up) == 0
          for: 5m
          labels:
            namespace: openshift-machine-api
            severity: warning
          annotations:
            summary: No machine controller reports on Machines, so the other Machine alerts are blind.
            description: >-
              None leads, the leader cannot watch the cluster, or Prometheus cannot reach it. See
              `kubectl -n openshift-machine-api logs -l app.kubernetes.io/name=machine-controller`.
        - alert: MachineProviderDown
          expr: max by (namespace, url) (millwright_provider_up) == 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: The provider at {{ $labels.url }} has not answered for five minutes.
            description: >-
              Its Machines keep running, but none can be made or deleted. Look at its pod with
              `kubectl -n {{ $labels.namespace }} get pods`.
