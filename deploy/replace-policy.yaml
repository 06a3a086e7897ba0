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
