//! Repairs that another controller makes.
//!
//! That controller is asked by a *request*: an object made from the check's template, named after the Machine and
//! owned by it. The Machine has an annotation, its *mark*, from before the request is made until after the
//! request is gone. So every check counts the repair without knowing the request's kind.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::{api::core::v1::ObjectReference, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kit_plan::{Scope, names::is_object_name, patch};
use kube::{Resource, ResourceExt};
use machine_api::{Machine, names};
use serde_json::{Value, json};

use super::{Action, Observed, hold::Hold, policy::Policy};

const CLONED_FROM_NAME: &str = "machine.openshift.io/cloned-from-name";
const CLONED_FROM_KIND: &str = "machine.openshift.io/cloned-from-groupkind";

/// A kind of template or request. Each part is safe to put in a path.
#[derive(Clone, Debug, PartialEq, Eq, Hash, derive_more::Display)]
#[display("{group}/{version}/{kind}")]
pub struct ObjectKind {
    pub group: String,
    pub version: String,
    pub kind: String,
}

impl ObjectKind {
    fn new(api_version: &str, kind: &str) -> Option<Self> {
        let (group, version) = api_version.split_once('/')?;
        let is_kind = !kind.is_empty() && kind.chars().all(|c| c.is_ascii_alphanumeric());
        (is_object_name(group) && is_object_name(version) && is_kind).then(|| Self {
            group: group.into(),
            version: version.into(),
            kind: kind.into(),
        })
    }

    /// The kind that the Machine's mark names.
    pub(super) fn marked_on(machine: &Machine) -> Option<Self> {
        let (api_version, kind) =
            machine.annotation(names::REMEDIATION_REQUEST)?.rsplit_once('/')?;
        Self::new(api_version, kind)
    }

    /// Whether they name the same objects, in whichever version.
    pub(super) fn is(&self, other: &Self) -> bool {
        (&self.group, &self.kind) == (&other.group, &other.kind)
    }
}

/// A `spec.remediationTemplate`. As in OpenShift, it is in the check's namespace whatever it says.
#[derive(Clone)]
pub(super) struct Template {
    kind: ObjectKind,
    name: String,
    pub makes: ObjectKind,
}

impl Template {
    pub fn read(to: &ObjectReference) -> Result<Self, String> {
        let [api_version, kind, name] =
            [&to.api_version, &to.kind, &to.name].map(|text| text.as_deref().unwrap_or_default());
        let makes = kind.strip_suffix("Template").and_then(|it| ObjectKind::new(api_version, it));
        match ObjectKind::new(api_version, kind).zip(makes) {
            Some((kind, makes)) if is_object_name(name) => {
                Ok(Self { kind, name: name.into(), makes })
            }
            _ => Err("spec.remediationTemplate: needs an apiVersion such as example.com/v1, \
                      a kind that ends in Template, and a name"
                .into()),
        }
    }

    /// Its `spec.template`, or why that cannot be had. `None` until it has been looked for.
    pub fn body<'a>(&self, external: &'a External) -> Option<Result<&'a Value, String>> {
        let (.., found) =
            external.template.as_ref().filter(|(k, n, _)| (k, n) == (&self.kind, &self.name))?;
        let body = found.as_ref().map_err(String::as_str).and_then(|object| {
            let body = Some(&object["spec"]["template"]).filter(|body| body.is_object());
            body.ok_or("it has no spec.template")
        });
        Some(body.map_err(|why| format!("Cannot use {} {}: {why}", self.kind.kind, self.name)))
    }

    /// For a Machine that has no request.
    pub fn request(&self, machine: &Machine, external: &External) -> Result<Action, Hold> {
        let is_absent = external.presence(&self.makes, machine) == Some(&Presence::Absent);
        let body = self.body(external).and_then(Result::ok).filter(|_| is_absent);
        let mut request = body.ok_or(Hold::RemediatorUnavailable)?.clone();
        let given = |part: &str| request["metadata"][part].as_object().cloned().unwrap_or_default();
        let (labels, mut annotations) = (given("labels"), given("annotations"));
        let ObjectKind { group, version, kind } = &self.makes;
        annotations.insert(CLONED_FROM_NAME.into(), json!(self.name));
        annotations.insert(CLONED_FROM_KIND.into(), json!(format!("{}.{group}", self.kind.kind)));
        request["apiVersion"] = json!(format!("{group}/{version}"));
        request["kind"] = json!(kind);
        request["metadata"] = json!({
            "name": machine.metadata.name,
            "namespace": machine.metadata.namespace,
            "labels": labels,
            "annotations": annotations,
            "ownerReferences": [machine.owner_ref(&())],
        });
        let is_marked = ObjectKind::marked_on(machine).as_ref() == Some(&self.makes);
        let mark = (!is_marked).then(|| mark(machine, Some(&self.makes)));
        Ok(Action::Request { mark, kind: self.makes.clone(), request })
    }
}

pub(super) fn mark(machine: &Machine, kind: Option<&ObjectKind>) -> Value {
    let annotations = json!({names::REMEDIATION_REQUEST: kind.map(ObjectKind::to_string)});
    patch::annotations(annotations, &machine.metadata)
}

/// Whether a Machine has a request.
#[derive(Clone, Debug, PartialEq)]
pub enum Presence {
    Absent,
    Present { uid: String },
    Leaving,
}

impl Presence {
    /// From the object that is named after the Machine. One that it does not own is someone else's.
    pub fn of(found: Option<&ObjectMeta>, machine: &Machine) -> Self {
        let is_own = |meta: &&ObjectMeta| {
            meta.owner_references.iter().flatten().any(|owner| owner.uid == machine.uid())
        };
        match found.filter(is_own) {
            None => Self::Absent,
            Some(meta) if meta.deletion_timestamp.is_some() => Self::Leaving,
            Some(meta) => Self::Present { uid: meta.uid.clone().unwrap_or_default() },
        }
    }
}

/// The answers to [`questions`]. Those kinds are not watched.
#[derive(Clone, Debug, Default)]
pub struct External {
    /// The template's kind and name, and the object or why it cannot be read.
    pub template: Option<(ObjectKind, String, Result<Value, String>)>,
    /// By kind, and the Machine's UID.
    pub requests: HashMap<(ObjectKind, String), Presence>,
    /// Why some requests cannot be read.
    pub trouble: Option<String>,
}

impl External {
    pub(super) fn presence(&self, kind: &ObjectKind, machine: &Machine) -> Option<&Presence> {
        self.requests.get(&(kind.clone(), machine.uid().into()))
    }

    /// Forgets every answer that may have changed. One is kept: that a Machine with no mark has no request.
    pub fn expire(&mut self, questions: &Questions) {
        let mut old = std::mem::take(self).requests;
        for (kind, machine) in &questions.requests {
            let entry = old.remove_entry(&(kind.clone(), machine.uid().into()));
            let is_unmarked = ObjectKind::marked_on(machine).is_none();
            self.requests.extend(entry.filter(|(_, it)| is_unmarked && *it == Presence::Absent));
        }
    }
}

/// What a check needs to know of other controllers' objects.
#[derive(Debug, Default)]
pub struct Questions {
    /// Its kind and name.
    pub template: Option<(ObjectKind, String)>,
    /// The requests that are named after these Machines, in order of name.
    pub requests: Vec<(ObjectKind, Arc<Machine>)>,
}

pub fn questions(seen: Observed<'_>) -> Questions {
    let policy = Policy::read(seen.check, seen.config_map).ok();
    let Some(policy) = policy.filter(|_| !seen.check.is_paused()) else {
        return Questions::default();
    };
    let selected = (seen.machines)(&Scope::selected_by(policy.selector.clone()));
    // OpenShift's controller leaves requests with no mark.
    let mut requests: Vec<_> = (selected.into_iter())
        .filter_map(|machine| Some((kind_for(&machine, &policy)?, machine)))
        .collect();
    requests.sort_by_cached_key(|(_, machine)| machine.name_any());
    Questions { template: policy.template().map(|it| (it.kind.clone(), it.name.clone())), requests }
}

/// The kind of request that the Machine has, or would get from this check.
pub(super) fn kind_for(machine: &Machine, policy: &Policy) -> Option<ObjectKind> {
    let own = policy.template().map(|template| &template.makes);
    match ObjectKind::marked_on(machine) {
        // The check may have moved on to another version.
        Some(marked) if !own.is_some_and(|own| own.is(&marked)) => Some(marked),
        _ => own.cloned(),
    }
}
