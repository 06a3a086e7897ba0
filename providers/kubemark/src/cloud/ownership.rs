//! Which of the instances that a look-up found are the Machine's.

use actuator_api::{Call, ErrorKind, Result};

use crate::{record::Record, static_machine, translate};

/// Whether it has the Machine's marks only because someone copied them.
pub fn is_copy<S>(call: &Call<S>, record: &Record) -> bool {
    let machine = &call.machine;
    let is_recorded = match (&machine.provider_id, &machine.provider_status) {
        (Some(id), _) => *id == record.provider_id(),
        (None, status) => status.as_ref().is_some_and(|it| it["instanceId"] == *record.name),
    };
    if is_recorded || !record.belongs_to(call) {
        return false;
    }
    match record.marked_name {
        Some(_) => record.is_marked_as_another(),
        None => record.machine_uid.is_some() && !translate::is_instance_name(call, &record.name),
    }
}

/// The Machine's instances: first the one to keep, and then its duplicates.
pub fn owned<S>(call: &Call<S>, mut found: Vec<Record>) -> Result<Vec<Record>> {
    let bears_uid = |record: &Record| record.machine_uid.as_ref() == Some(&call.machine.uid);
    let has_id = |record: &Record| call.machine.provider_id == Some(record.provider_id());
    found.retain(|record| record.belongs_to(call));
    if static_machine::node_name(&call.machine).is_some() {
        // It may have the name and provider ID of a hollow node that is another Machine's.
        found.retain(bears_uid);
    } else if found.iter().any(bears_uid) {
        found.retain(|record| bears_uid(record) || has_id(record));
    } else if let [one, another, ..] = &found[..] {
        return Err(ErrorKind::Conflict.because(format!(
            "instances {} and {} both have this Machine's name and no UID; delete one, or set \
             spec.providerID",
            one.name, another.name
        )));
    }
    found.sort_by_key(|record| (!has_id(record), record.launched_at));
    Ok(found)
}

#[cfg(test)]
mod tests {
    use actuator_api::{ClusterId, ProviderId, Request};

    use super::*;

    fn owned_names(provider_id: Option<&str>, found: &[(&str, Option<&str>)]) -> Result<String> {
        let mut request = Request::default();
        request.machine.name = "m".into();
        request.machine.uid = "uid".into();
        request.machine.provider_id = provider_id.map(ProviderId::new);
        request.scope.context.cluster_id = ClusterId::new("c");
        let found = found.iter().map(|(name, uid)| Record {
            name: name.to_string(),
            machine_uid: uid.map(Into::into),
            machine_name: "m".into(),
            cluster_id: "c".into(),
            ..Record::default()
        });
        let owned = owned(&Call::new((), request), found.collect())?;
        Ok(owned.into_iter().map(|record| record.name).collect())
    }

    #[test]
    fn the_instance_with_the_provider_id_is_the_one_to_keep() {
        let found = [("a", Some("uid")), ("b", None), ("c", Some("other"))];
        assert_eq!(owned_names(Some("kubemark://b"), &found).unwrap(), "ba");
    }

    #[test]
    fn a_name_counts_only_when_it_is_the_one_match() {
        assert_eq!(owned_names(None, &[("a", None), ("b", Some("other"))]).unwrap(), "a");
        assert_eq!(owned_names(None, &[("a", None), ("b", Some("uid"))]).unwrap(), "b");
        let ambiguous = owned_names(None, &[("a", None), ("b", None)]).unwrap_err();
        assert_eq!(ambiguous.kind, ErrorKind::Conflict);
    }
}
