//! The object under review, and the rules that need no provider.

use std::collections::HashSet;

use actuator_api::spec::MAX_SPEC_BYTES;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use kube::Resource;
use machine_api::{
    Hook, Machine, MachineSet, MachineTemplate, RawJson, deployment::MachineDeployment, names,
};

use super::{
    Request,
    annotations::{self, Place},
    defaults::Fill,
};
use crate::{
    deployment,
    machine::fallback,
    record::{self, Home, Record},
    set,
};

pub(super) enum Object {
    Machine(Box<Machine>),
    Set(Box<MachineSet>),
    Deployment(Box<MachineDeployment>),
}

/// A create or an update.
pub(super) struct Subject {
    pub new: Object,
    pub old: Option<Object>,
}

impl Subject {
    /// `None` for a request that is none of our business.
    pub fn of(request: &Request) -> Result<Option<Self>, String> {
        let is_ours = request.is_write() && request.kind.group == Machine::group(&());
        let read: fn(&str) -> serde_json::Result<Object> = match request.kind.kind.as_str() {
            _ if !is_ours => return Ok(None),
            "Machine" => |json| serde_json::from_str(json).map(Object::Machine),
            "MachineSet" => |json| serde_json::from_str(json).map(Object::Set),
            "MachineDeployment" => |json| serde_json::from_str(json).map(Object::Deployment),
            _ => return Ok(None),
        };
        let read = |object: &Option<RawJson>| {
            let json = object.as_ref().ok_or("it is missing from the request")?;
            read(json.as_str()).map_err(|error| error.to_string())
        };
        let old = (request.operation == "UPDATE").then(|| read(&request.old_object)).transpose()?;
        Ok(Some(Self { new: read(&request.object)?, old }))
    }

    pub fn keeps_provider_spec(&self) -> bool {
        self.old.as_ref().is_some_and(|old| old.provider_spec() == self.new.provider_spec())
    }

    /// Whether the object is a manifest, as `kubectl replace` sends it, and no edit of what is stored.
    /// Only the mutating stage can tell: after it, the API server fills the UID in.
    pub fn is_a_manifest(&self) -> bool {
        self.new.meta().uid.as_ref().is_none_or(String::is_empty)
    }

    /// Whether it may lose a field that has a default. A deployment's rollback may lead to a template
    /// that never had the field, and so may the deployment's sets.
    pub fn may_drop_defaults(&self) -> bool {
        match &self.new {
            Object::Machine(_) => false,
            Object::Set(set) => deployment::has_deployment(set),
            Object::Deployment(_) => true,
        }
    }

    pub fn removes_a_finalizer(&self) -> bool {
        let kept: HashSet<_> = self.new.meta().finalizers.iter().flatten().collect();
        let had = self.old.iter().flat_map(|old| &old.meta().finalizers).flatten();
        had.into_iter().any(|finalizer| !kept.contains(finalizer))
    }

    /// Whether a refusal of the providerSpec could strand an instance: that of a Machine restored
    /// from a backup, or of one whose deletion needs its spec mended in part.
    pub fn needs_its_spec_stored(&self) -> bool {
        let Object::Machine(machine) = &self.new else { return false };
        machine.is_deleting() || (self.old.is_none() && machine.provider_id().is_some())
    }

    /// A set's Machine and a deployment's set are true copies of their templates, and a restored
    /// Machine of what was backed up. Any other owner's Machine must read as an ownerless one does:
    /// the ControlPlaneMachineSet operator replaces each that differs from an ownerless dry run.
    pub fn is_a_copy(&self) -> bool {
        match &self.new {
            Object::Machine(m) => {
                m.controller().is_some_and(|owner| owner.kind == "MachineSet")
                    || record::has_traces(m)
            }
            Object::Set(set) => deployment::has_deployment(set),
            Object::Deployment(_) => false,
        }
    }

    /// Where the controller sends the Machine, whatever its spec and labels say by now.
    pub fn home(&self) -> Option<Home> {
        let Some(Object::Machine(machine)) = &self.old else { return None };
        Record::of(machine).ok()??.home
    }

    /// What is wrong outside the providerSpec.
    pub fn errors(&self) -> Vec<String> {
        match (&self.new, &self.old) {
            (Object::Machine(new), Some(Object::Machine(old))) => late_hooks(new, old),
            (Object::Machine(_), _) => Vec::new(),
            (Object::Set(new), Some(Object::Set(old))) => set_errors(new, Some(old)),
            (Object::Set(new), _) => set_errors(new, None),
            (Object::Deployment(new), Some(Object::Deployment(old))) => deployment_errors(new, old),
            (Object::Deployment(new), _) => deployment::faults(new),
        }
    }
}

impl Object {
    fn meta(&self) -> &ObjectMeta {
        match self {
            Self::Machine(machine) => &machine.metadata,
            Self::Set(set) => &set.metadata,
            Self::Deployment(deployment) => &deployment.metadata,
        }
    }

    fn template(&self) -> Option<&MachineTemplate> {
        match self {
            Self::Machine(_) => None,
            Self::Set(set) => Some(&set.spec.template),
            Self::Deployment(deployment) => Some(&deployment.spec.template),
        }
    }

    pub fn annotation_warnings(&self) -> Vec<String> {
        let (place, inner) = match self {
            Self::Machine(machine) => (Place::Machine, annotations::of_spec(&machine.spec, "spec")),
            Self::Set(set) => (Place::Set, annotations::of_template(&set.spec.template)),
            Self::Deployment(d) => (Place::Deployment, annotations::of_template(&d.spec.template)),
        };
        [annotations::of_object(self.meta(), place), inner].concat()
    }

    /// The text of its own list of capacity fallbacks and of its template's, each with its field.
    pub fn fallback_lists(&self) -> Vec<(String, &String)> {
        let of_template = self.template().map(|template| &template.metadata.annotations);
        let both = [
            (annotations::OWN, self.meta().annotations.as_ref()),
            (annotations::OF_TEMPLATE, of_template),
        ];
        let key = fallback::ANNOTATION;
        both.into_iter()
            .filter_map(|(path, all)| Some((format!("{path}[{key}]"), all?.get(key)?)))
            .collect()
    }

    pub fn provider_spec(&self) -> Option<&RawJson> {
        match self {
            Self::Machine(machine) => machine.spec.provider_spec.value.as_ref(),
            Self::Set(set) => set.spec.template.spec.provider_spec.value.as_ref(),
            Self::Deployment(d) => d.spec.template.spec.provider_spec.value.as_ref(),
        }
    }

    /// `None` also for one that no provider reads. As a tree it could take 100 times its size.
    pub fn readable_provider_spec(&self) -> Option<&RawJson> {
        self.provider_spec().filter(|spec| spec.as_str().len() <= MAX_SPEC_BYTES)
    }

    pub fn provider_spec_path(&self) -> &'static str {
        match self {
            Self::Machine(_) => "spec.providerSpec.value",
            Self::Set(_) | Self::Deployment(_) => "spec.template.spec.providerSpec.value",
        }
    }

    pub fn fill_mode(&self) -> Fill {
        match self {
            Self::Machine(_) => Fill::Empty,
            Self::Set(_) | Self::Deployment(_) => Fill::Absent,
        }
    }

    pub fn cluster_label(&self) -> Option<&str> {
        let labels = match self {
            Self::Machine(machine) => machine.metadata.labels.as_ref()?,
            Self::Set(set) => &set.spec.template.metadata.labels,
            Self::Deployment(deployment) => &deployment.spec.template.metadata.labels,
        };
        labels.get(names::CLUSTER_ID).map(String::as_str).filter(|id| !id.is_empty())
    }

    pub fn has_other_authority(&self) -> bool {
        match self {
            Self::Machine(machine) => machine.other_authority().is_some(),
            Self::Set(set) => set.other_authority().is_some(),
            Self::Deployment(_) => false,
        }
    }
}

/// The deletion may be past the point that such a hook would hold.
fn late_hooks(new: &Machine, old: &Machine) -> Vec<String> {
    fn lists(machine: &Machine) -> [(&str, &[Hook]); 2] {
        let hooks = &machine.spec.lifecycle_hooks;
        [("preDrain", &hooks.pre_drain), ("preTerminate", &hooks.pre_terminate)]
    }
    if !old.is_deleting() {
        return Vec::new();
    }
    let mut errors = Vec::new();
    for ((list, hooks), (_, had)) in lists(new).into_iter().zip(lists(old)) {
        let had: HashSet<_> = had.iter().map(|hook| (&hook.name, &hook.owner)).collect();
        let late = hooks.iter().enumerate().filter(|(_, it)| !had.contains(&(&it.name, &it.owner)));
        errors.extend(late.map(|(index, hook)| {
            format!(
                "spec.lifecycleHooks.{list}[{index}]: cannot be added or changed while the Machine \
                 is being deleted; the hook {:?} is new or changed",
                hook.name
            )
        }));
    }
    errors
}

fn set_errors(new: &MachineSet, old: Option<&MachineSet>) -> Vec<String> {
    // A deployment narrows the selector of a set that it has taken over.
    let is_taken_over = old.into_iter().chain([new]).any(deployment::has_deployment);
    let form = if is_taken_over { deployment::without_hash } else { normalized };
    if old.is_some_and(|old| form(&old.spec.selector) != form(&new.spec.selector)) {
        return vec!["spec.selector: cannot be changed; make a new set instead".into()];
    }
    // A set that was stored with a fault can still be labelled, scaled and mended.
    let known = old.and_then(|old| set::selector(old).err());
    set::selector(new).err().filter(|error| Some(error) != known.as_ref()).into_iter().collect()
}

fn deployment_errors(new: &MachineDeployment, old: &MachineDeployment) -> Vec<String> {
    if normalized(&old.spec.selector) != normalized(&new.spec.selector) {
        return vec!["spec.selector: cannot be changed; make a new deployment instead".into()];
    }
    let known: HashSet<_> = deployment::faults(old).into_iter().collect();
    deployment::faults(new).into_iter().filter(|error| !known.contains(error)).collect()
}

/// Go's clients drop the empty maps and lists that a manifest may have.
pub(crate) fn normalized(selector: &LabelSelector) -> LabelSelector {
    let mut selector = selector.clone();
    selector.match_labels.get_or_insert_default();
    for expression in selector.match_expressions.get_or_insert_default() {
        expression.values.get_or_insert_default();
    }
    selector
}
