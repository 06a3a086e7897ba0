//! One copy of each providerSpec. A set's Machines all have the same, of a kilobyte or two.

use std::{
    collections::HashSet,
    sync::{Arc, LazyLock},
};

use kit_plan::{Parsed, Raw};
use machine_api::{Machine, RawJson};
use parking_lot::Mutex;

static SPECS: LazyLock<Mutex<HashSet<RawJson>>> = LazyLock::new(Mutex::default);

pub(super) fn parse_machine(raw: &Raw) -> Parsed<Machine> {
    let mut parsed = raw.parse::<Machine>();
    let spec = &mut Arc::make_mut(&mut parsed.object).spec.provider_spec.value;
    *spec = spec.take().map(share);
    parsed
}

fn share(spec: RawJson) -> RawJson {
    let mut specs = SPECS.lock();
    if let Some(known) = specs.get(&spec) {
        return known.clone();
    }
    if specs.len() == specs.capacity() {
        specs.retain(RawJson::is_shared);
    }
    specs.insert(spec.clone());
    spec
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_spec_is_kept_once_and_only_while_it_is_used() {
        let spec = |size: u32| share(RawJson::from(&json!({"size": size})));
        let first = spec(0);
        for size in 1..1000 {
            assert_ne!(spec(size), first);
        }
        assert_eq!(spec(0).as_str().as_ptr(), first.as_str().as_ptr());
        assert!(SPECS.lock().len() < 20);
    }
}
