# Runs the conformance suite against the kubemark provider's pod. It makes and deletes instances.
#
# The Job waits for its identity, which exists while the ConfigMap `millwright-operator` says
# `conformance: true`. Switch that off afterwards: the identity may make any call to any provider.
#
# The manifest is used as it stands. For a real cloud, leave out the cluster label, as here, and give it
# user data that joins no cluster.
#
#   kubectl apply -f examples/conformance-job.yaml
#   kubectl -n openshift-machine-api logs -f job/conformance
apiVersion: v1
kind: ConfigMap
metadata:
  name: conformance
  namespace: openshift-machine-api
data:
  machine.yaml: |
    apiVersion: machine.openshift.io/v1beta1
    kind: Machine
    metadata:
      name: conformance
      namespace: openshift-machine-api
    spec:
      providerSpec:
        value:
          apiVersion: kubemarkproviderconfig.k8s.io/v1alpha1
          kind: KubemarkMachineProviderConfig
---
apiVersion: batch/v1
kind: Job
metadata:
  name: conformance
  namespace: openshift-machine-api
spec:
  # Status 1 is the suite's verdict. Status 2 is worth another try: the provider learns to trust a
  # new identity only when its kubelet next looks at the Secret.
  backoffLimit: 4
  podFailurePolicy:
    rules:
      - action: FailJob
        onExitCodes: {operator: In, values: [1]}
  template:
    metadata:
      labels:
        # The providers' NetworkPolicy admits pods with this label.
        millwright.dev/conformance: "true"
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      # Time to delete its instances when it is stopped.
      terminationGracePeriodSeconds: 600
      # A hollow Node would report the pod as Running, and run nothing.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: topology.kubernetes.io/region, operator: NotIn, values: [kubemark]}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: conformance
          image: localhost/millwright/actuator-conformance:0.2.0
          imagePullPolicy: IfNotPresent
          args:
            - --provider=https://actuator-kubemark.openshift-machine-api.svc:9443
            - --tls-dir=/etc/conformance/tls
            - --machine=/etc/conformance/input/machine.yaml
            - --parallel=8
            # Some cases wait this out. A real cloud wants the default.
            - --not-after=10s
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: input, mountPath: /etc/conformance/input}
            - {name: tls, mountPath: /etc/conformance/tls}
      volumes:
        - name: input
          configMap: {name: conformance}
        - name: tls
          secret: {secretName: millwright-conformance-tls}
