# Providers that need nothing of the cluster run as this, with no role and no API token. It has the
# name that the clouds trust on an OpenShift cluster with workload identity.
apiVersion: v1
kind: ServiceAccount
metadata: {name: machine-api-controllers, namespace: openshift-machine-api}
