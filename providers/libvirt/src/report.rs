//! From a domain to the protocol's instance.

use std::{net::IpAddr, time::Duration};

use actuator_api::{AddressKind, Instance, InstanceState};
use serde_json::json;

use crate::{domain::Definition, marks};

const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// In the order of `virDomainState`, with OpenShift's words. Only a domain without a process is
/// stopped: a paused one may run again at any moment.
const STATES: [(&str, InstanceState); 8] = [
    ("None", InstanceState::Unknown),
    ("Running", InstanceState::Running),
    ("Blocked", InstanceState::Running),
    ("Paused", InstanceState::Unknown),
    ("Shutdown", InstanceState::Running),
    ("Shutoff", InstanceState::Stopped),
    ("Crashed", InstanceState::Unknown),
    ("Suspended", InstanceState::Unknown),
];

pub fn instance(domain: &Definition, state: u32, mut ips: Vec<IpAddr>) -> Instance {
    let known = STATES.get(state as usize).cloned();
    let (word, state) = known.unwrap_or(("Unknown", InstanceState::Unknown));
    if ips.is_empty() && domain.mark.is_some() {
        ips.extend(marks::fixed_address(&domain.mac).map(IpAddr::from));
    }
    ips.sort();
    ips.dedup();
    let mut addresses: Vec<_> =
        ips.iter().map(|ip| AddressKind::InternalIp.at(ip.to_string())).collect();
    if !addresses.is_empty() {
        let hostname = marks::hostname(&domain.name, &domain.uuid);
        addresses
            .extend([AddressKind::Hostname, AddressKind::InternalDns].map(|it| it.at(&hostname)));
    }
    let awaits_lease = state == InstanceState::Running && addresses.is_empty();
    Instance {
        provider_id: Some(marks::provider_id(&domain.uuid)),
        addresses,
        provider_status: Some(json!({
            "apiVersion": "libvirtproviderconfig.openshift.io/v1beta1",
            "kind": "LibvirtMachineProviderStatus",
            "instanceID": domain.uuid,
            "instanceState": word,
        })),
        setup_complete: domain.mark.is_some() && !awaits_lease,
        waiting_for: awaits_lease.then(|| "the guest to take a lease from libvirt's DHCP".into()),
        ask_again_after: awaits_lease.then_some(POLL_INTERVAL),
        ..Instance::new(state, word)
    }
}

/// A domain that has yet to run. It gives no provider ID, so that Create, which starts it, goes on.
pub fn unstarted() -> Instance {
    let waiting_for = Some("the domain to be started".into());
    Instance { waiting_for, ..Instance::new(InstanceState::Creating, "Shutoff") }
}
