//! Warnings about annotations under `millwright.dev/` that would not do what their author meant: a
//! misspelt name, a bad value, or a place where nothing reads them.

use std::collections::BTreeMap;

use actuator_api::GoDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use machine_api::{MachineSpec, MachineTemplate, deployment, fence, names};

use crate::machine::{
    fallback,
    propagation::{self, Words},
};

const DOMAIN: &str = "millwright.dev";
/// Looking for a misspelling is slow, and Kubernetes does not limit a template's annotations.
const MOST_EXAMINED: usize = 500;
pub(super) const OWN: &str = "metadata.annotations";
pub(super) const OF_TEMPLATE: &str = "spec.template.metadata.annotations";

/// What an annotation ends up on.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Machine,
    /// The Machines that a template makes.
    Template,
    /// The Node of a Machine, or of those that a template makes.
    Node,
    Set,
    Deployment,
    /// A health check or a budget.
    Other,
}

/// An annotation that users set.
struct Setting {
    key: &'static str,
    places: &'static [Place],
    /// Ends the sentence "It belongs …".
    belongs: &'static str,
    /// What is wrong with a value.
    fault: fn(&str) -> Option<String>,
}

const ON_MACHINES: &str =
    "in a Machine's metadata.annotations, or in spec.template.metadata.annotations";
const ON_SETS: &str = "in the metadata.annotations of a MachineSet or MachineDeployment";

const SETTINGS: &[Setting] = &[
    Setting {
        key: names::DRAIN_TIMEOUT,
        places: &[Place::Machine, Place::Template],
        belongs: ON_MACHINES,
        fault: |value| value.parse::<GoDuration>().err().map(|why| format!("is ignored: {why}")),
    },
    Setting {
        key: names::IGNORE_QUORUM,
        places: &[Place::Machine, Place::Template],
        belongs: ON_MACHINES,
        fault: not_a_boolean,
    },
    Setting {
        key: names::DO_NOT_DISRUPT[0],
        places: &[Place::Machine, Place::Template, Place::Node],
        belongs: "on a pod, a Node or a Machine, or in spec.template.metadata.annotations",
        fault: |value| {
            let is_denial =
                ["no", "off", "0"].contains(&value.trim().to_ascii_lowercase().as_str());
            is_denial.then(|| format!("{value:?} counts as true, as does any value but \"false\""))
        },
    },
    Setting {
        key: fence::ANNOTATION,
        places: &[Place::Machine],
        belongs: "in the metadata.annotations of one Machine",
        fault: |value| {
            let is_bad = value.parse::<fence::Fence>().is_err();
            is_bad.then(|| format!("{value:?} fences nothing; set it to \"requested\""))
        },
    },
    Setting {
        key: fallback::ANNOTATION,
        places: &[Place::Machine, Place::Template, Place::Set, Place::Deployment],
        belongs: "in the metadata.annotations of a Machine, MachineSet or MachineDeployment",
        // The list is checked together with the providerSpec that it patches.
        fault: |_| None,
    },
    Setting {
        key: propagation::ANNOTATION,
        places: &[Place::Set, Place::Deployment],
        belongs: ON_SETS,
        fault: |value| {
            let word = Words::read(value).unknown?;
            let hint =
                nearest(word, ["labels", "taints"]).map(|it| format!("; did you mean {it}?"));
            Some(format!(
                "{word:?} is ignored{}",
                hint.as_deref().unwrap_or("; the words are labels and taints")
            ))
        },
    },
    Setting {
        key: names::REPLACE_FAILED,
        places: &[Place::Set, Place::Deployment],
        belongs: ON_SETS,
        fault: |value| not_a_boolean(value.trim()),
    },
    Setting {
        key: "millwright.dev/manage",
        places: &[],
        belongs: "on a MachineConfigPool",
        fault: |_| None,
    },
    Setting {
        key: "millwright.dev/unmanaged",
        places: &[Place::Other],
        belongs: "on an object that the operator deploys",
        fault: |_| None,
    },
];

/// What the controller records on Machines, sets and deployments. People copy these along with manifests.
const RECORDS: &[&str] = &[
    names::ATTEMPT,
    names::BACK_OFF,
    names::FENCINGS,
    names::NEXT_SERIAL,
    names::RELEASES,
    names::REMEDIATION_REQUEST,
    fence::PROGRESS,
    propagation::LEDGER,
    crate::capacity::NOTE,
    crate::capacity::LISTED,
    deployment::AUTOSCALED,
    deployment::BEFORE_EDIT,
    deployment::CALLING_OFF,
    deployment::GIVEN_DRAIN_TIMEOUT,
    deployment::MAX_AGE,
    deployment::OWN_DELETE_POLICY,
    deployment::REVERSED_AT,
    deployment::REVISION,
    deployment::ROLLED_DOWN,
    deployment::SETBACK,
    deployment::SIZED_FOR,
    deployment::SPARED,
    deployment::TEMPLATE_DIGEST,
];

/// Annotations that a person may put on a deployment in place of one of its fields.
const FIELDS: [(&str, &str); 2] =
    [(names::DRAIN_TIMEOUT, "spec.drainTimeout"), (deployment::MAX_AGE, "spec.maxAge")];

/// The warnings about an object's own metadata.
pub(super) fn of_object(metadata: &ObjectMeta, place: Place) -> Vec<String> {
    let none = BTreeMap::new();
    let [labels, annotations] =
        [&metadata.labels, &metadata.annotations].map(|it| it.as_ref().unwrap_or(&none));
    of_metadata("metadata", labels, annotations, place)
}

/// The warnings about what a Machine's spec, which is at `path`, passes on to its Node.
pub(super) fn of_spec(spec: &MachineSpec, path: &str) -> Vec<String> {
    let metadata = &spec.metadata;
    of_metadata(&format!("{path}.metadata"), &metadata.labels, &metadata.annotations, Place::Node)
}

pub(super) fn of_template(MachineTemplate { metadata, spec }: &MachineTemplate) -> Vec<String> {
    let own = of_metadata(
        "spec.template.metadata",
        &metadata.labels,
        &metadata.annotations,
        Place::Template,
    );
    [own, of_spec(spec, "spec.template.spec")].concat()
}

fn of_metadata(
    path: &str,
    labels: &BTreeMap<String, String>,
    annotations: &BTreeMap<String, String>,
    place: Place,
) -> Vec<String> {
    let labels = SETTINGS.iter().filter(|setting| labels.contains_key(setting.key));
    let labels = labels.map(|Setting { key, belongs, .. }| {
        format!("{path}.labels[{key}]: has no effect, since it is an annotation and not a label. It belongs {belongs}")
    });
    let annotations = annotations.iter().take(MOST_EXAMINED).filter_map(|(key, value)| {
        Some(format!("{path}.annotations[{key}]: {}", fault(key, value, place)?))
    });
    annotations.chain(labels).collect()
}

fn fault(key: &str, value: &str, place: Place) -> Option<String> {
    if let Some((_, field)) = FIELDS.iter().find(|(it, _)| place == Place::Deployment && *it == key)
    {
        return Some(format!("has no effect here; set {field}"));
    }
    match SETTINGS.iter().find(|setting| setting.key == key) {
        Some(setting) if setting.places.contains(&place) => (setting.fault)(value),
        Some(setting) => Some(format!("has no effect here. It belongs {}", setting.belongs)),
        None if RECORDS.contains(&key) => None,
        None => misspelling(key),
    }
}

/// `None` for an annotation that is evidently someone else's.
fn misspelling(key: &str) -> Option<String> {
    let (domain, name) = key.split_once('/')?;
    let known = SETTINGS.iter().filter_map(|setting| Some(setting.key.split_once('/')?.1));
    // Our annotations stand beside OpenShift's in manifests, so the prefixes get mixed up.
    let is_mixed_up = domain == "machine.openshift.io" && known.clone().any(|it| it == name);
    match nearest(name, known) {
        Some(meant) if is_mixed_up || nearest(domain, [DOMAIN]).is_some() => {
            Some(format!("unknown annotation; did you mean {DOMAIN}/{meant}?"))
        }
        _ => (domain == DOMAIN).then(|| "unknown annotation, which has no effect".into()),
    }
}

fn not_a_boolean(value: &str) -> Option<String> {
    let is_boolean = ["true", "false"].iter().any(|word| value.eq_ignore_ascii_case(word));
    (!is_boolean)
        .then(|| format!("{value:?} counts as false; the values are \"true\" and \"false\""))
}

/// The known word that `given` is most likely a slip for, or a part of.
fn nearest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const LONGEST: usize = 63;
    const LEAST_LIKENESS: f64 = 0.6;
    let given = Some(given).filter(|given| given.len() <= LONGEST)?.to_ascii_lowercase();
    let likeness = |word: &str| {
        let least = if given.len() >= 4 && word.contains(&given) { LEAST_LIKENESS } else { 0.0 };
        strsim::normalized_damerau_levenshtein(&given, word).max(least)
    };
    let rated = known.into_iter().map(|word| (word, likeness(word)));
    let best = rated.filter(|(_, it)| *it >= LEAST_LIKENESS).max_by(|a, b| a.1.total_cmp(&b.1));
    best.map(|(word, _)| word)
}
