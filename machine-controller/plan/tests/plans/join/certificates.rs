//! Which certificate requests are approved.

use actuator_api::AddressKind;
use machine_plan::{
    join::{Outcome::*, Signer},
    node::Health,
};
use rcgen::{DnType, SanType};
use serde_json::json;

use super::{
    requests::{pem, pem_with, posted},
    site::{IP, PROVIDER_ID, Site},
};
use crate::{at, object, patched};

#[test]
fn a_token_gets_a_certificate_for_its_own_machine_and_for_nothing_more() {
    let request = |pem| Site::booting().client_request(pem);
    let changed = |spec| patched(&request(pem("m", &[])), &json!({"spec": spec}));
    let masters = pem_with("m", &[], |it| {
        it.distinguished_name.push(DnType::OrganizationName, "system:masters")
    });
    for (request, why) in [
        (request(pem("other", &[])), "for the Node other"),
        (request(pem("m", &[IP])), "asks for addresses"),
        (request(masters), "its subject is not"),
        (request("junk".into()), "well-formed"),
        (changed(json!({"usages": ["client auth", "server auth"]})), "usages"),
        (changed(json!({"groups": ["system:bootstrappers"]})), "not in the group"),
        (changed(json!({"username": "system:bootstrap:abcdef"})), "no certificate request"),
    ] {
        let mut site = Site::booting();
        assert_eq!(site.ask(request), Pending, "{why}");
        assert!(site.waiting().contains(why), "{}", site.waiting());
        assert_eq!(site.ask_as_token("m"), Approved, "after {why}");
    }
}

#[test]
fn a_token_gets_no_certificate_for_an_existing_node() {
    let mut site = Site::booting();
    site.register("m");
    assert_eq!(site.ask_as_token("m"), Pending);
    assert!(site.waiting().contains("the existing Node m has that name"), "{}", site.waiting());
    assert_eq!(Site::joined().ask_as_token("m"), Pending);
}

#[test]
fn a_machine_that_is_being_deleted_gets_no_certificate() {
    let mut site = Site::booting();
    let hooks = json!({"preDrain": [{"name": "Hold", "owner": "test"}]});
    site.edit(json!({"metadata": {"deletionTimestamp": at(1)}, "spec": {"lifecycleHooks": hooks}}));
    assert_eq!((site.ask_as_token("m"), &site.token), (Pending, &None));
}

#[test]
fn a_node_gets_a_serving_certificate_for_what_the_provider_reports_and_for_nothing_more() {
    let mut site = Site::joined();
    for (names, why) in [
        (&["m", "10.0.0.2"][..], "names 10.0.0.2, which the provider does not report"),
        (&[IP, "other"], "names other, which the provider does not report"),
        (&[], "names no address"),
    ] {
        assert_eq!(site.ask_as_node(names), Pending);
        assert!(site.waiting().contains(why), "{}", site.waiting());
    }
    let uri = pem_with("m", &["m"], |it| {
        it.subject_alt_names.push(SanType::URI("a://b".try_into().unwrap()))
    });
    for (user, pem) in [
        ("m", uri),
        ("m", pem("m", &["*.lan"])),
        ("m", pem("other", &[IP])),
        ("other", pem("m", &[IP])),
    ] {
        assert_eq!(site.ask(posted(Signer::Serving, &format!("system:node:{user}"), pem)), Pending);
    }
    assert_eq!(site.ask_as_node(&["m", "m.LAN", IP]), Approved);
    assert_eq!(site.waiting(), "");
}

#[test]
fn addresses_in_the_status_are_not_believed() {
    let mut site = Site::joined();
    site.restart();
    site.edit(json!({"status": {"addresses": [{"type": "InternalIP", "address": "10.0.0.2"}]}}));
    assert_eq!(site.ask_as_node(&["10.0.0.2"]), Pending);
}

#[test]
fn a_renewal_and_a_new_address_are_approved_without_waiting_for_a_resync() {
    let mut site = Site::joined();
    site.run(3 * 24 * 3600);
    site.joins.requests.clear();
    site.restart();
    assert_eq!(site.ask_as_node(&["m", IP]), Approved);

    assert_eq!(site.ask_as_node(&["m", "fd00::2"]), Pending);
    site.instance.as_mut().unwrap().addresses = vec![AddressKind::InternalIp.at("FD00:0::2")];
    site.run(20);
    assert_eq!(site.joins.requests[1].outcome, Approved);
    assert_eq!(site.ask_as_node(&["m", IP]), Pending);
}

#[test]
fn a_request_that_stays_pending_costs_the_cloud_few_calls() {
    let mut site = Site::joined();
    site.ask_as_node(&["10.0.0.2"]);
    let before = site.calls;
    site.run(3600);
    assert!((1..30).contains(&(site.calls - before)), "{}", site.calls - before);
}

/// As on vSphere, where the provider reports what the guest tells it.
#[test]
fn a_guest_that_claims_another_s_name_or_address_does_not_get_it() {
    let mut site = Site::joined();
    let addresses = json!([{"type": "InternalIP", "address": "10.0.0.2"}]);
    let other = json!({"metadata": {"namespace": "ns", "name": "n"}, "spec": {}, "status": {"addresses": addresses}});
    site.joins.other_machines.push(object(other));
    site.joins.config = Some(super::judged(json!({"endpoint": "10.0.0.4:6443"}), None));
    let rebooting = site.register("rebooting");
    rebooting.internal_ips = vec!["10.0.0.5".into()];
    rebooting.labels.insert(machine_disruption::CONTROL_PLANE[0].into(), String::new());
    let master = site.register("master");
    (master.internal_ips, master.health) =
        (vec!["10.0.0.3".into()], Health::Ready { since: at(0) });
    for (claimed, holder) in [
        ("10.0.0.2", "the Machine ns/n"),
        ("10.0.0.3", "the Node master"),
        ("10.0.0.4", "the API server"),
        ("10.96.0.1", "the API server"),
        ("n", "the Machine ns/n"),
        ("10.0.0.5", "the Node rebooting"),
        ("127.0.0.1", "the API server"),
        ("master", "another Node"),
        ("api.example.com", "the API server"),
        ("kubernetes.default.svc.cluster.local", "the API server"),
    ] {
        site.instance.as_mut().unwrap().addresses.push(AddressKind::Hostname.at(claimed));
        assert_eq!(site.ask_as_node(&[claimed]), Pending);
        assert!(site.waiting().contains(&format!("belongs to {holder}")), "{}", site.waiting());
    }
}

#[test]
fn a_node_that_claims_the_machine_s_provider_id_does_not_get_its_addresses() {
    let mut site = Site::booting();
    site.register("impostor").provider_id = Some(PROVIDER_ID.into());
    for subject in ["impostor", "m"] {
        let request = posted(Signer::Serving, "system:node:impostor", pem(subject, &[IP]));
        assert_eq!(site.ask(request), Pending);
    }
}
