//! A real kubelet and containerd.
