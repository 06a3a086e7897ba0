//! The annotations that keep planned work off a Node.

use kit_plan::Raw;
use machine_api::names::DO_NOT_DISRUPT;
use serde::Deserialize;

/// The do-not-disrupt annotation among these, if any. Any value but `false` counts, so that a slip in
/// the value costs a wait and not a workload.
pub fn protecting_annotation<'a>(
    annotation: impl Fn(&str) -> Option<&'a String>,
) -> Option<&'static str> {
    let is_set = |key: &&str| {
        annotation(key).is_some_and(|value| !value.trim().eq_ignore_ascii_case("false"))
    };
    DO_NOT_DISRUPT.into_iter().find(is_set)
}

/// The first of a Node's pods that protects it, as `namespace/name`. One that has ended, or is being
/// deleted, protects nothing.
pub fn protecting_pod<'a>(pods: impl IntoIterator<Item = &'a Raw>) -> Option<String> {
    #[derive(Deserialize)]
    struct Status {
        phase: String,
    }
    let has_ended = |pod: &Raw| {
        pod.part("status").is_some_and(|it: Status| ["Succeeded", "Failed"].contains(&&*it.phase))
    };
    let protects = |pod: &&Raw| {
        protecting_annotation(|key| pod.metadata.annotations.as_ref()?.get(key)).is_some()
            && pod.metadata.deletion_timestamp.is_none()
            && !has_ended(pod)
    };
    pods.into_iter().find(protects).map(Raw::key)
}
