//! Whether to admit a Machine, a set or a deployment, with which defaults, and with which warnings.
//! It knows no cloud. Health checks and budgets only get warnings.
//!
//! ```text
//! (request, providers, verdicts so far) ─> next ─> a question for a provider, or the response
//! ```

mod annotations;
pub mod control_plane;
mod defaults;
mod field_error;
mod policies;
mod replace;
mod review;
mod subject;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use actuator_api::{Context, Problem, Severity, Validation, documents, spec};
use machine_api::RawJson;
use serde_json::{Map, Value};

pub use self::review::{Request, Response};
pub(crate) use self::subject::normalized;
use self::{
    defaults::Fill,
    subject::{Object, Subject},
};
use crate::{
    Blocked, Digest,
    machine::{self, fallback},
    routing::{self, Cluster, Provider},
};

/// Which of its two calls the API server is making.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Reports no error inside the spec, since the schema and other webhooks have yet to see the object.
    Mutate,
    Validate,
}

/// The answers to questions so far, or why there was none.
pub type Verdicts = HashMap<Digest, Result<Arc<Validation>, String>>;

/// A request's surroundings.
#[derive(Clone, Copy)]
pub struct Observed<'a> {
    pub providers: &'a [Provider],
    /// Or why it is not known yet.
    pub cluster: Result<&'a Cluster, &'a str>,
    pub verdicts: &'a Verdicts,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Call `Validate`, add the outcome to the verdicts under `key`, and ask again.
    Validate { provider: usize, key: Digest, spec: RawJson, context: Context },
    /// Answer the API server.
    Respond(Response),
}

/// Why there is no verdict.
enum Pending {
    Ask(Step),
    Unchecked(String),
}

impl From<Blocked> for Pending {
    fn from(blocked: Blocked) -> Self {
        Self::Unchecked(blocked.to_string())
    }
}

/// The next step. A request takes at most three questions, and one more for each capacity fallback.
pub fn next(stage: Stage, request: &Request, seen: Observed<'_>) -> Step {
    let warn = |warnings| Step::Respond(Response { warnings, ..Response::default() });
    // To refuse such an object would also refuse the edit that mends it, or the removal of its finalizer.
    let unreadable =
        |why: String| vec![format!("the object cannot be read, and was not checked: {why}")];
    if stage == Stage::Validate
        && let Some(warnings) = policies::warnings(request)
    {
        return warn(warnings.unwrap_or_else(|error| unreadable(error.to_string())));
    }
    let subject = match Subject::of(request) {
        Ok(Some(subject)) => subject,
        Err(why) if stage == Stage::Validate => return warn(unreadable(why)),
        Ok(None) | Err(_) => return Step::Respond(Response::default()),
    };
    let namespace = request.namespace.as_deref().unwrap_or_default();
    let review = Review { subject, namespace, seen };
    match stage {
        // These are the stage and the very words that clients of OpenShift's webhook look for.
        Stage::Mutate if review.is_created_without_a_spec() => {
            let errors = vec!["providerSpec.value: is required; a value must be provided".into()];
            Step::Respond(Response { errors, ..Response::default() })
        }
        Stage::Mutate => match review.defaults() {
            Ok(patch) => review.mutate(patch),
            // That operator compares each control-plane Machine with a dry run. Without defaults they would
            // all differ, and it would replace them. After an error it just asks again.
            Err(Pending::Unchecked(why)) if request.is_from_control_plane_operator() => {
                let errors = vec![format!("its defaults cannot be filled in. {why}")];
                Step::Respond(Response { errors, ..Response::default() })
            }
            Err(Pending::Unchecked(_)) => review.mutate(Vec::new()),
            Err(Pending::Ask(question)) => question,
        },
        Stage::Validate => review.judge(),
    }
}

struct Review<'a> {
    subject: Subject,
    namespace: &'a str,
    seen: Observed<'a>,
}

impl Review<'_> {
    /// The response that fills in these defaults, and whatever a replace would drop.
    fn mutate(&self, mut patch: Vec<Value>) -> Step {
        if let Subject { new: Object::Machine(new), old: Some(Object::Machine(old)) } =
            &self.subject
        {
            patch.extend(replace::undo(old, new));
        }
        Step::Respond(Response { patch, ..Response::default() })
    }

    fn judge(&self) -> Step {
        let path = self.subject.new.provider_spec_path();
        let mut response = match self.judge_provider_spec() {
            Ok(response) => response,
            Err(Pending::Ask(question)) => return question,
            Err(Pending::Unchecked(why)) => Response {
                warnings: vec![format!("{path}: was not checked. {why}")],
                ..Response::default()
            },
        };
        response.warnings.extend(self.subject.new.annotation_warnings());
        match self.judge_fallbacks() {
            Ok(warnings) => response.warnings.extend(warnings),
            Err(question) => return question,
        }
        if self.subject.needs_its_spec_stored() {
            response.tolerate_errors();
        }
        response.errors.splice(..0, self.subject.errors());
        if self.subject.removes_a_finalizer() {
            response.tolerate_errors();
        }
        Step::Respond(response)
    }

    fn judge_provider_spec(&self) -> Result<Response, Pending> {
        let mut response = Response::default();
        if !self.is_provider_spec_in_question() {
            return Ok(response);
        }
        let root = self.subject.new.provider_spec_path();
        let Some(spec) = self.subject.new.provider_spec() else {
            response.errors.push(format!("{root}: is required"));
            return Ok(response);
        };
        let validation = self.verdict(spec, &self.cluster_id().unwrap_or_default())?;
        let line = |Problem { path, message, .. }: &Problem| {
            format!("{root}{}{path}: {message}", if path.is_empty() { "" } else { "." })
        };
        response.errors.extend(validation.problems.of(Severity::Error).map(line));
        response.warnings.extend(validation.problems.of(Severity::Warning).map(line));
        if response.errors.is_empty() {
            let why_disallowed = machine::why_disallowed(validation, self.namespace);
            response.errors.extend(why_disallowed.map(|why| format!("{root}: {why}")));
            let removed = self.removed_fields(self.subject.new.fill_mode())?;
            // Had the mutating stage been unable to fill them in, this would refuse a replace.
            if !removed.is_empty() && !self.fresh_defaults()?.is_empty() {
                response.errors.extend(removed.iter().map(|path| {
                    format!(
                        "{root}{path}: is required; once set, it can be changed but not removed"
                    )
                }));
            }
        }
        if self.cluster_id().is_none() {
            response.warnings.push(Blocked::NoClusterId.to_string());
        }
        Ok(response)
    }

    /// The warnings about capacity fallbacks, or a question for the provider. It is asked only about a
    /// list or a providerSpec that has changed.
    fn judge_fallbacks(&self) -> Result<Vec<String>, Step> {
        let Subject { new, old } = &self.subject;
        let is_as_it_was = self.subject.keeps_provider_spec()
            && old.as_ref().is_some_and(|old| old.fallback_lists() == new.fallback_lists());
        let spec_to_patch =
            new.readable_provider_spec().filter(|_| !is_as_it_was && !new.has_other_authority());
        let mut warnings = Vec::new();
        for (field, text) in new.fallback_lists() {
            let list = fallback::List::read(field.clone(), text, new.readable_provider_spec());
            warnings.extend(list.problems);
            let Some(spec) = spec_to_patch else { continue };
            for fallback in list.fallbacks {
                match self.added_problems(spec, &fallback.apply(spec)) {
                    Ok(added) => warnings.extend(added.map(|Problem { path, message, .. }| {
                        let separator = if path.is_empty() { "" } else { "." };
                        format!("{field}[{}]{separator}{path}: {message}", fallback.index)
                    })),
                    Err(Pending::Ask(question)) => return Err(question),
                    Err(Pending::Unchecked(why)) => {
                        warnings.push(format!("{field}: was not checked by its provider. {why}"));
                        break;
                    }
                }
            }
        }
        Ok(warnings)
    }

    /// The problems that `patched` has, and `spec` does not.
    fn added_problems<'s>(
        &'s self,
        spec: &RawJson,
        patched: &RawJson,
    ) -> Result<impl Iterator<Item = &'s Problem> + use<'s>, Pending> {
        let id = self.cluster_id().unwrap_or_default();
        let (before, after) = (self.verdict(spec, &id)?, self.verdict(patched, &id)?);
        let known: HashSet<_> = before.problems.iter().collect();
        Ok(after.problems.iter().filter(move |problem| !known.contains(problem)))
    }

    /// The patch that fills the defaults in. Providers apply them at each call anyway, so leaving
    /// them out makes the same instance.
    fn defaults(&self) -> Result<Vec<Value>, Pending> {
        let subject = &self.subject;
        if !self.is_provider_spec_in_question() {
            return Ok(Vec::new());
        }
        let Some(old) = &subject.old else {
            return if subject.is_a_copy() { Ok(Vec::new()) } else { self.fresh_defaults() };
        };
        // An edit that takes a required field out is left as it is, for the validating stage to refuse.
        if !subject.is_a_manifest() && !self.removed_fields(Fill::Absent)?.is_empty() {
            return Ok(Vec::new());
        }
        // An update gets back what it merely dropped, as `kubectl replace` does. That may be a
        // default which only an earlier release wrote down, and whose loss would start a rollout.
        let stored = old.readable_provider_spec().and_then(RawJson::to_value).unwrap_or_default();
        let restored = self.fill_from(&stored, |filled| *filled == stored)?;
        // A manifest that also changes something gets the defaults that it would get if it were new.
        if restored.is_empty()
            && subject.is_a_manifest()
            && !self.removed_fields(subject.new.fill_mode())?.is_empty()
        {
            return self.fresh_defaults();
        }
        Ok(restored)
    }

    /// The patch that a new object with this spec gets.
    fn fresh_defaults(&self) -> Result<Vec<Value>, Pending> {
        self.fill_from(&self.defaulted_spec()?, |_| true)
    }

    /// The spec with the defaults that are written down, or null if it gets none.
    fn defaulted_spec(&self) -> Result<Value, Pending> {
        let Some(spec) = self.subject.new.provider_spec() else { return Ok(Value::Null) };
        let Some(id) = self.id_for_defaults()? else { return Ok(Value::Null) };
        Ok(meaning(self.verdict(spec, &id)?).unwrap_or_default())
    }

    /// The required fields that an update takes out. A field counts as required if its default is
    /// written down: without it, new instances would silently get the default's size or Secret.
    fn removed_fields(&self, mode: Fill) -> Result<Vec<String>, Pending> {
        let Subject { new, old } = &self.subject;
        let value = |object: &Object| object.readable_provider_spec()?.to_value();
        match (old.as_ref().and_then(value), value(new)) {
            (Some(old), Some(new)) if !self.subject.may_drop_defaults() => {
                Ok(defaults::removed(&old, &new, &self.defaulted_spec()?, mode))
            }
            _ => Ok(Vec::new()),
        }
    }

    /// The patch that fills the spec in from `source`, if the result is wanted and means the same.
    fn fill_from(
        &self,
        source: &Value,
        is_wanted: impl Fn(&Value) -> bool,
    ) -> Result<Vec<Value>, Pending> {
        let new = &self.subject.new;
        let Some(spec) = new.readable_provider_spec() else { return Ok(Vec::new()) };
        let (Some(id), Some(mut filled)) = (self.id_for_defaults()?, spec.to_value()) else {
            return Ok(Vec::new());
        };
        let written = self.verdict(spec, &id)?;
        let pointer = format!("/{}", new.provider_spec_path().replace('.', "/"));
        let patch = defaults::fill(&mut filled, source, new.fill_mode(), &pointer);
        if patch.is_empty() || !is_wanted(&filled) {
            return Ok(Vec::new());
        }
        // Some defaults depend on others, so adding only some of them may change what the spec means.
        let now = self.verdict(&RawJson::from(&filled), &id)?;
        let known: HashSet<_> = written.problems.iter().collect();
        let is_same = meaning(now).is_some_and(|now| Some(now) == meaning(written))
            && now.problems.iter().all(|problem| known.contains(problem))
            && machine::why_disallowed(now, self.namespace).is_none();
        Ok(if is_same { patch } else { Vec::new() })
    }

    /// The cluster ID that some defaults are made from. On OpenShift a Machine's label has no say:
    /// the ControlPlaneMachineSet operator's dry run does not have its Machines' labels.
    fn id_for_defaults(&self) -> Result<Option<String>, Pending> {
        let cluster = self.cluster()?;
        let context = cluster.context("", &[documents::INFRASTRUCTURE.into()]);
        let is_fixed =
            matches!(self.subject.new, Object::Machine(_)) && spec::is_openshift(&context);
        Ok(cluster.id.clone().filter(|_| is_fixed).or_else(|| self.cluster_id()))
    }

    fn cluster(&self) -> Result<&Cluster, Pending> {
        self.seen.cluster.map_err(|why| {
            Pending::Unchecked(format!("The cluster context is not known yet ({why})"))
        })
    }

    fn is_created_without_a_spec(&self) -> bool {
        let Subject { new, old } = &self.subject;
        old.is_none()
            && new.provider_spec().is_none()
            && self.is_provider_spec_in_question()
            && !self.subject.needs_its_spec_stored()
    }

    fn is_provider_spec_in_question(&self) -> bool {
        !self.subject.keeps_provider_spec() && !self.subject.new.has_other_authority()
    }

    fn cluster_id(&self) -> Option<String> {
        let label = self.subject.new.cluster_label().map(str::to_owned);
        let own = self.subject.home().map(|home| home.cluster).or(label);
        own.or_else(|| self.seen.cluster.ok()?.id.clone())
    }

    /// The provider's verdict on `spec`, under the key by which the controller caches it too.
    fn verdict(&self, spec: &RawJson, id: &str) -> Result<&Validation, Pending> {
        let cluster = self.cluster()?;
        let kind = self.subject.home().map(|home| home.kind);
        let kind = kind.or_else(|| cluster.kind_of(spec, self.seen.providers));
        let (provider, description) = routing::route(self.seen.providers, kind.as_deref())?;
        let Provider { url, down, .. } = &self.seen.providers[provider];
        let key = cluster.verdict_key(url, description, id, spec);
        let unanswered =
            |cause: &str| Blocked::ProviderDown { url: url.clone(), cause: cause.into() };
        match self.seen.verdicts.get(&key) {
            Some(Ok(validation)) => Ok(validation),
            Some(Err(cause)) => Err(unanswered(cause).into()),
            None if let Some(cause) = down => Err(unanswered(cause).into()),
            None => {
                let context = cluster.context(id, &description.documents);
                Err(Pending::Ask(Step::Validate { provider, key, spec: spec.clone(), context }))
            }
        }
    }
}

/// What a spec comes to, if it is valid. Its kind and version are no defaults, and are left out.
fn meaning(validation: &Validation) -> Option<Value> {
    let is_valid = validation.problems.of(Severity::Error).next().is_none();
    let mut fields: Map<String, Value> =
        serde_json::from_str(&validation.defaulted_spec_json).ok().filter(|_| is_valid)?;
    fields.retain(|key, _| !["apiVersion", "kind"].contains(&key.as_str()));
    Some(fields.into())
}

impl Response {
    fn tolerate_errors(&mut self) {
        self.warnings.splice(..0, self.errors.drain(..));
    }
}
