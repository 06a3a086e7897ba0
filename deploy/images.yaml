# The names that hack/images gives by default. Put your registry's here: see docs/images.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: machine-api-operator-images
  namespace: openshift-machine-api
data:
  images.json: |
    {
      "machineAPIOperator": "localhost/millwright/machine-api-operator:0.2.0",
      "clusterAPIControllerAWS": "localhost/millwright/actuator-aws:0.2.0",
      "clusterAPIControllerAzure": "localhost/millwright/actuator-azure:0.2.0",
      "clusterAPIControllerGCP": "localhost/millwright/actuator-gcp:0.2.0",
      "clusterAPIControllerOpenStack": "localhost/millwright/actuator-openstack:0.2.0",
      "clusterAPIControllerVSphere": "localhost/millwright/actuator-vsphere:0.2.0",
      "clusterAPIControllerOvirt": "localhost/millwright/actuator-ovirt:0.2.0",
      "clusterAPIControllerLibvirt": "localhost/millwright/actuator-libvirt:0.2.0",
      "clusterAPIControllerBareMetal": "localhost/millwright/actuator-baremetal:0.2.0",
      "clusterAPIControllerKubemark": "localhost/millwright/actuator-kubemark:0.2.0"
    }
