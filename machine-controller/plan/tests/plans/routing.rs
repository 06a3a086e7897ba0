//! Which provider serves a kind.

use std::sync::Arc;

use actuator_api::Description;
use machine_plan::routing::{Provider, route};

/// One that serves `kind`, or has never answered.
fn provider(kind: Option<&str>) -> Provider {
    let description = |kind: &str| Description { kinds: vec![kind.into()], ..Default::default() };
    Provider {
        url: "unix:///provider".into(),
        description: kind.map(description).map(Arc::new),
        down: Some("connection refused".into()),
        reconnects: 0,
    }
}

fn routed(served: &[Option<&str>], kind: Option<&str>) -> Result<usize, &'static str> {
    let providers: Vec<Provider> = served.iter().copied().map(provider).collect();
    route(&providers, kind).map(|(index, _)| index).map_err(|blocked| blocked.reason())
}

#[test]
fn a_kind_in_any_letter_case_finds_its_provider_beside_a_silent_one() {
    assert_eq!(routed(&[None, Some("Aws"), Some("Gcp")], Some("GCP")), Ok(2));
}

#[test]
fn a_spec_without_a_kind_goes_only_to_an_only_provider() {
    assert_eq!(routed(&[Some("Aws")], None), Ok(0));
    assert_eq!(routed(&[Some("Aws"), Some("Gcp")], None), Err("NoProvider"));
}

#[test]
fn a_kind_is_called_unserved_only_once_all_providers_have_answered() {
    assert_eq!(routed(&[Some("Aws"), None], Some("Gcp")), Err("ProviderDown"));
    assert_eq!(routed(&[Some("Aws")], Some("Gcp")), Err("NoProvider"));
}

#[test]
fn a_kind_that_two_serve_goes_to_neither() {
    assert_eq!(routed(&[Some("Aws"), Some("aws")], Some("Aws")), Err("TwoProviders"));
}
