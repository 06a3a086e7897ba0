//! The operator's binary on a real API server, under the roles in `deploy/`. No pod runs here: the
//! tests write Deployments' statuses themselves. `hack/pods` has those on a real kubelet.

mod machine_config;
mod platforms;
mod rig;
mod starting;
mod takeover;
mod upkeep;
