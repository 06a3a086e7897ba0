//! Whose an object is, and how much of it is the operator's to decide.

use serde_json::{Value, json};

use super::Object;

/// The field manager of the operator's writes.
pub(crate) const MANAGER: &str = "millwright-operator";
/// The label on all that it makes.
pub(crate) const OURS: (&str, &str) = ("app.kubernetes.io/managed-by", MANAGER);

const UNMANAGED: &str = "millwright.dev/unmanaged";
/// What `kubectl rollout restart` sets. Taking it off would restart the pods again.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

/// Removing the label is an edit like any other, so the record of who wrote it counts too.
pub(crate) fn is_ours(live: &Value) -> bool {
    let metadata = &live["metadata"];
    let mut writers = metadata["managedFields"].as_array().into_iter().flatten();
    metadata["labels"][OURS.0] == OURS.1 || writers.any(|writer| writer["manager"] == MANAGER)
}

pub(crate) fn is_unmanaged(live: &Value) -> bool {
    let value = live["metadata"]["annotations"][UNMANAGED].as_str();
    value.is_some_and(|value| !value.trim().eq_ignore_ascii_case("false"))
}

impl Object {
    /// The body of a create, or of an update of `live`. An update replaces the whole content, since
    /// a merge would leave what someone has added, such as a container. Others' metadata stays.
    pub fn body(&self, live: Option<&Value>) -> Value {
        let mut body = self.content.clone();
        body["apiVersion"] = self.id.kind.api_version.into();
        body["kind"] = self.id.kind.name.into();
        body["metadata"] = json!({"name": self.id.name});
        if let Some(live) = live {
            body["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
            // The incumbent's annotations ask OpenShift to put its own CA in place of ours.
            if is_ours(live) {
                body["metadata"] = live["metadata"].clone();
            }
            let restarted_at = &live["spec"]["template"]["metadata"]["annotations"][RESTARTED_AT];
            if restarted_at.is_string() {
                body["spec"]["template"]["metadata"]["annotations"][RESTARTED_AT] =
                    restarted_at.clone();
            }
        }
        for (key, value) in self.labels.as_object().into_iter().flatten() {
            body["metadata"]["labels"][key] = value.clone();
        }
        body
    }

    /// The part of `live` that an edit would have to be undone in.
    pub fn imprint(live: &Value) -> Value {
        let mut imprint = live.clone();
        if let Some(fields) = imprint.as_object_mut() {
            fields.retain(|key, _| !["apiVersion", "kind", "status"].contains(&key.as_str()));
            fields.insert("metadata".into(), live["metadata"]["labels"].clone());
        }
        imprint
    }
}
