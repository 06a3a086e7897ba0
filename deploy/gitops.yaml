# Refuses three things that GitOps tools do, and that the controller cannot undo.
#
# A Machine that loses its finalizer while it is being deleted goes at once, and its instance runs on.
# The webhook keeps the finalizer through a `kubectl replace`; this refuses one while the webhook is down.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: millwright-replace}
spec:
  matchConstraints:
    resourceRules:
      - {operations: [UPDATE], apiGroups: [machine.openshift.io], apiVersions: [v1beta1], resources: [machines]}
  matchConditions:
    - name: is-being-deleted
      expression: has(oldObject.metadata.deletionTimestamp)
  validations:
    # Whoever removes the finalizer on purpose leaves the attempt record where it is.
    - expression: >-
        "machine.machine.openshift.io" in object.metadata.?finalizers.orValue([]) ||
        "millwright.dev/attempt" in object.metadata.?annotations.orValue({}) ||
        !("millwright.dev/attempt" in oldObject.metadata.?annotations.orValue({}))
      reason: Forbidden
      message: >-
        The Machine is being deleted, and this would drop its finalizer and leave its instance running.
        Wait until it has gone, or use kubectl apply
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: millwright-replace}
spec:
  policyName: millwright-replace
  validationActions: [Deny]
---
# A tool that prunes deletes a set a moment after it has created the deployment that should take it over.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: millwright-takeover}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: machine.openshift.io/v1beta1, kind: MachineDeployment}
  matchConstraints:
    resourceRules:
      - {operations: [DELETE], apiGroups: [machine.openshift.io], apiVersions: [v1beta1], resources: [machinesets]}
  validations:
    - expression: >-
        has(params.metadata.deletionTimestamp) || has(oldObject.metadata.ownerReferences) ||
        oldObject.spec.replicas == 0 || oldObject.spec.selector != params.spec.selector
      reason: Forbidden
      messageExpression: >-
        "MachineDeployment " + params.metadata.name + " has yet to take this set over, so deleting it now would " +
        "delete its Machines. Try again in a moment"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: millwright-takeover}
spec:
  policyName: millwright-takeover
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
---
# Kubernetes deletes a namespace's Secrets along with its Machines, which need them to delete their instances.
# This holds the Secrets back until the Machines have gone. In a namespace that is staying it refuses nothing.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: millwright-credentials}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: machine.openshift.io/v1beta1, kind: Machine}
  matchConstraints:
    resourceRules:
      - {operations: [DELETE], apiGroups: [""], apiVersions: [v1], resources: [secrets]}
  validations:
    - expression: '!has(namespaceObject.metadata.deletionTimestamp)'
      reason: Forbidden
      messageExpression: >-
        "Machine " + params.metadata.name + " may need this Secret to delete its instance. It goes when the Machines have"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: millwright-credentials}
spec:
  policyName: millwright-credentials
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
