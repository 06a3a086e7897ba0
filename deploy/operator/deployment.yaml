apiVersion: apps/v1
kind: Deployment
metadata: {name: millwright-operator, namespace: openshift-machine-api}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: machine-api-operator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: machine-api-operator}
    spec:
      serviceAccountName: millwright-operator
      priorityClassName: system-cluster-critical
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: machine-api-operator
          image: localhost/millwright/machine-api-operator:0.2.0
          args: [start, "--health-addr=:9440"]
          env:
            - name: COMPONENT_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          livenessProbe:
            httpGet: {path: /healthz, port: 9440}
            periodSeconds: 20
            timeoutSeconds: 5
          resources:
            requests: {cpu: 10m, memory: 20Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
      nodeSelector: {kubernetes.io/os: linux}
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
          # A hollow node would report the pod as ready, and run nothing.
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: topology.kubernetes.io/region, operator: NotIn, values: [kubemark]}]
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
        - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
---
# Nothing calls the operator. The kubelet's probes are not subject to policies.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: millwright-operator, namespace: openshift-machine-api}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: machine-api-operator}
  policyTypes: [Ingress, Egress]
  egress: [{}]
