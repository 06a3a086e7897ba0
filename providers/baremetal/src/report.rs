//! A host, in the protocol's words.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use actuator_api::{
    Address, AddressKind, ClusterId, ErrorKind, Instance, InstanceState, Listed, ProviderId,
};

use crate::host::Host;

/// On a Machine: `NAMESPACE/NAME` of its host.
pub const HOST_ANNOTATION: &str = "metal3.io/BareMetalHost";

/// Ironic's errors can run to pages, and what follows them must still fit on the Machine.
const LONGEST_ERROR: usize = 400;

/// `known_id` is the Machine's. It never changes, whatever form it has.
pub fn instance(host: &Host, known_id: Option<&ProviderId>, poll_interval: Duration) -> Instance {
    let has_begun = host.is_ordered() || known_id.is_some();
    let is_installed =
        matches!(host.state(), "provisioned" | "externally provisioned" | "unmanaged");
    let (state, awaited) = progress(host, known_id.is_some(), is_installed);
    let key = format!("{}/{}", host.namespace(), host.name());
    Instance {
        provider_id: has_begun.then(|| known_id.cloned().unwrap_or_else(|| host.provider_id())),
        addresses: if is_installed { addresses(host) } else { Vec::new() },
        annotations: [(HOST_ANNOTATION.into(), key)].into(),
        setup_complete: has_begun && is_installed && state != InstanceState::Creating,
        waiting_for: awaited
            .map(|what| format!("the host {} {what}{}", host.name(), trouble(host))),
        ask_again_after: awaited.map(|_| poll_interval),
        ..Instance::new(state, host.state())
    }
}

/// With words that complete "waiting for the host …".
fn progress(
    host: &Host,
    has_id: bool,
    is_installed: bool,
) -> (InstanceState, Option<&'static str>) {
    use InstanceState::{Creating, Deleting, Failed, Running, Stopped, Unknown};
    if host.is_being_deleted() {
        return (Deleting, Some("to be deleted"));
    }
    // metal3 retries a failed provisioning for as long as the host has its image.
    if has_id && !host.has_image() && !host.runs_its_own_system() {
        let why = format!("the image was taken off the host {}", host.name());
        return (Failed(ErrorKind::Conflict.because(why).with_code("Deprovisioned")), None);
    }
    if !is_installed {
        return (Creating, Some("to be provisioned"));
    }
    // In these two cases, `poweredOn: false` is no proof that it is off.
    if host.why_ignored().is_some() {
        return (Unknown, None);
    }
    if host.error().is_some() {
        return (if host.is_powered_on() { Running } else { Unknown }, Some("to recover"));
    }
    match (host.is_powered_on(), host.is_online() && !host.is_held_off()) {
        (true, true) => (Running, None),
        (true, false) => (Running, Some("to power off")),
        (false, true) => (Creating, Some("to power on")),
        (false, false) => (Stopped, None),
    }
}

/// What holds metal3 up, in brackets, or nothing.
pub fn trouble(host: &Host) -> String {
    match (host.why_ignored(), host.error()) {
        (Some(why), _) => format!(" (it is {why}, so metal3 leaves it alone)"),
        (None, Some(error)) => format!(" ({})", &error[..error.floor_char_boundary(LONGEST_ERROR)]),
        (None, None) => String::new(),
    }
}

/// What inspection found. A NIC without an address has an empty one, and a link-local one a zone.
fn addresses(host: &Host) -> Vec<Address> {
    let nics = host.at("/status/hardware/nics").as_array().into_iter().flatten();
    let ips = nics.filter_map(|nic| nic["ip"].as_str()?.parse::<IpAddr>().ok());
    let mut addresses = Vec::new();
    for address in ips.map(|ip| AddressKind::InternalIp.at(ip.to_string())) {
        if !addresses.contains(&address) {
            addresses.push(address);
        }
    }
    let name = host.text("/status/hardware/hostname");
    if !name.is_empty() {
        addresses.extend([AddressKind::Hostname, AddressKind::InternalDns].map(|it| it.at(name)));
    }
    addresses
}

/// One row for each Machine of the cluster that holds a host. One that holds two needs an Update.
/// A host with a copied claim has a row of its own.
pub fn rows(hosts: &[Host], cluster: &ClusterId, poll_interval: Duration) -> Vec<Listed> {
    let mut rows = BTreeMap::<_, Listed>::new();
    for host in hosts {
        let consumer = host.consumer().filter(|it| it.cluster == Some(cluster.as_str()));
        let Some(consumer) = consumer else { continue };
        let row = || Listed {
            machine_uid: consumer.uid.map(Into::into),
            machine_name: consumer.name.into(),
            instance: instance(host, Some(&host.provider_id()), poll_interval),
        };
        let doubled = |row: &mut Listed| row.instance.setup_complete = false;
        let copy = (host.is_claimed_itself() == Some(false)).then(|| host.name());
        rows.entry((consumer.uid, copy)).and_modify(doubled).or_insert_with(row);
    }
    rows.into_values().collect()
}
