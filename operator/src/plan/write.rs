//! Whose an object is, and the write that makes it as it should be.

use std::collections::{BTreeMap, HashMap};

use kube::ResourceExt;
use serde_json::{Value, json};

use crate::{
    k8s::*,
    objects::{Id, MANAGED_BY, MANAGER, Object},
};

const UNMANAGED: &str = "millwright.dev/unmanaged";
/// What `kubectl rollout restart` sets. Taking it off would restart the pods again.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

pub(crate) fn has_our_label(live: &Raw) -> bool {
    live.labels().get(MANAGED_BY).is_some_and(|it| it == MANAGER)
}

/// Removing the label is an edit like any other, so the API server's record of writers counts too.
pub(super) fn is_ours(live: &Raw) -> bool {
    has_our_label(live) || live.was_written_by(MANAGER)
}

pub(super) fn is_unmanaged(live: &Raw) -> bool {
    live.annotations().get(UNMANAGED).is_some_and(|it| !it.trim().eq_ignore_ascii_case("false"))
}

/// Each has the request's body, and the metadata of the object that it replaces.
pub(crate) enum Write {
    Create(Value),
    Update(Value, ObjectMeta),
    /// A delete and a create, for another's workload, whose selector cannot be changed.
    Recreate(Value, ObjectMeta),
}

/// Each object as it was last written, and what the API server made of that. Only the second has the
/// server's defaults, so only a comparison with the second shows an edit.
#[derive(Default)]
pub(crate) struct Applied(HashMap<Id, (Object, ManagedParts)>);

/// The labels and the content of an object: the parts in which the operator undoes edits.
type ManagedParts = (BTreeMap<String, String>, [Option<Value>; 3]);

fn managed_parts(live: &Raw) -> ManagedParts {
    (live.labels().clone(), ["spec", "data", "webhooks"].map(|key| live.part(key)))
}

impl Applied {
    pub fn record(&mut self, object: &Object, stored: &Raw) {
        self.0.insert(object.id.clone(), (object.clone(), managed_parts(stored)));
    }

    /// `None` if `live` is known to be as it should be.
    pub fn write_for(&self, object: &Object, live: Option<&Raw>) -> Option<Write> {
        let Some(live) = live else { return Some(Write::Create(body(object, None))) };
        let id = &object.id;
        let last = self.0.get(id);
        if last.is_some_and(|(sent, stored)| sent == object && *stored == managed_parts(live)) {
            None
        } else if !is_ours(live) && (id.is::<Deployment>() || id.is::<DaemonSet>()) {
            Some(Write::Recreate(body(object, None), live.metadata.clone()))
        } else {
            Some(Write::Update(body(object, Some(live)), live.metadata.clone()))
        }
    }
}

/// The body of a create, or of an update of `live`. An update replaces the whole content, since a merge
/// would leave what someone has added, such as a container.
fn body(object: &Object, live: Option<&Raw>) -> Value {
    // Added labels and annotations stay, except in a takeover: OpenShift's annotations would have
    // OpenShift put its own CA in place of ours.
    let mut metadata =
        live.filter(|it| is_ours(it)).map(|it| it.metadata.clone()).unwrap_or_default();
    metadata.name = Some(object.id.name.clone());
    metadata.resource_version = live.and_then(Raw::resource_version);
    metadata.labels.get_or_insert_default().extend(object.labels.clone());
    let mut body = object.content.clone();
    body["metadata"] = json!(metadata);
    let spec: Value = live.and_then(|it| it.part("spec")).unwrap_or_default();
    if let Some(time) = spec["template"]["metadata"]["annotations"].get(RESTARTED_AT) {
        body["spec"]["template"]["metadata"]["annotations"][RESTARTED_AT] = time.clone();
    }
    body
}
