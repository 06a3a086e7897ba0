# Apart from the rest of deploy/, since it needs the Prometheus Operator's CRDs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: openshift-machine-api
resources:
  - alerts.yaml
  - scrape.yaml
