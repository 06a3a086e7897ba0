#!/bin/sh
# Joins this machine to the cluster, however many tries that takes.
PATH=$PATH:/opt/bin
systemctl enable kubelet
while :; do
    # An earlier try may have ended after it got the certificate, and the token with it.
    systemctl stop kubelet
    if [ -e /var/lib/kubelet/pki/kubelet-client-current.pem ]; then
        systemctl start kubelet
        break
    fi
    # kubeadm refuses to run beside what a failed try leaves.
    rm -f /etc/kubernetes/kubelet.conf /etc/kubernetes/bootstrap-kubelet.conf /etc/kubernetes/pki/ca.crt
    kubeadm join --config /etc/millwright/join/kubeadm.conf && break
    sleep 10
done
rm /etc/millwright/join/discovery.conf
