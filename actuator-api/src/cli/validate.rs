//! `validate FILE…`: one line for each finding, in the form that editors and CI logs link.

use std::{io, path::PathBuf};

use serde_json::Value;

use crate::{Context, Severity, Spec, manifest, spec};

const API_VERSION: &str = "machine.openshift.io/v1beta1";

type Finding = (Severity, String);

/// Reports on each file, and says whether none has an error.
pub(super) fn files<S: Spec>(files: &[PathBuf], out: &mut impl io::Write) -> io::Result<bool> {
    let mut valid = true;
    for path in files {
        let file = path.display();
        let objects = match manifest::read(path) {
            Ok(objects) if objects.iter().any(|o| manifest::machine_template(o).is_some()) => {
                objects
            }
            unusable => {
                let why = unusable.map_or_else(|e| e.to_string(), |objects| no_machine(&objects));
                writeln!(out, "{file}: error: {why}")?;
                valid = false;
                continue;
            }
        };
        for object in &objects {
            let Some(findings) = check::<S>(object) else { continue };
            let subject = subject(object);
            for (severity, text) in &findings {
                writeln!(out, "{file}: {subject}: {severity}: {text}")?;
            }
            if findings.iter().any(|(severity, _)| *severity == Severity::Error) {
                valid = false;
            } else {
                writeln!(out, "{file}: {subject}: ok")?;
            }
        }
    }
    Ok(valid)
}

/// The object's kind and name. Each finding repeats it, so a name is cut at Kubernetes' limit.
pub(super) fn subject(object: &Value) -> String {
    format!("{} {:.253}", object["kind"].as_str().unwrap_or_default(), name(object).unwrap_or("?"))
}

fn name(object: &Value) -> Option<&str> {
    let names = ["name", "generateName"].map(|key| object["metadata"][key].as_str());
    names.into_iter().flatten().find(|name| !name.is_empty())
}

pub(super) fn no_machine(objects: &[Value]) -> String {
    format!("holds no Machine, MachineSet or MachineDeployment{}", manifest::kind_instead(objects))
}

/// Says so if the spec is for another provider.
pub(super) fn foreign_kind<S: Spec>(json: &str) -> Option<String> {
    let kind = spec::kind_of(json)?;
    let is_ours = S::KINDS.iter().any(|ours| ours.eq_ignore_ascii_case(&kind));
    (!is_ours).then(|| format!("its providerSpec's kind is {kind}, which another provider serves"))
}

/// The findings on a Machine or a set; `None` for any other object.
fn check<S: Spec>(object: &Value) -> Option<Vec<Finding>> {
    let (prefix, machine) = manifest::machine_template(object)?;
    let mut findings = Vec::new();
    if object["apiVersion"] != API_VERSION {
        let given = &object["apiVersion"];
        findings.push((Severity::Warning, format!("apiVersion: is {given}; use {API_VERSION}")));
    }
    if name(object).is_none() {
        findings.push((Severity::Warning, "metadata.name: is missing".into()));
    }
    if !machine["spec"]["versions"].is_null() {
        let text = format!("{prefix}spec.versions: is obsolete, and kubectl refuses it; remove it");
        findings.push((Severity::Warning, text));
    }

    let value = &machine["spec"]["providerSpec"]["value"];
    if value.is_null() {
        let hint = match machine["spec"]["providerConfig"] {
            Value::Null => "",
            _ => "; providerConfig is its old name",
        };
        let text = format!("{prefix}spec.providerSpec.value: is missing{hint}");
        findings.push((Severity::Error, text));
        return Some(findings);
    }
    let json = value.to_string();
    // Another provider's fields would all be unknown, and bury the one finding that matters.
    let foreign = foreign_kind::<S>(&json).is_some();
    let cluster_id = manifest::cluster_id(object).unwrap_or_default();
    let context = Context { cluster_id, ..Context::default() };
    let validation = spec::validate::<S>(&json, &context);
    // A spec that is too large or too deep has one finding, about the whole of it.
    let matters = |path: &str| !foreign || matches!(path, "kind" | "");
    let problems = validation.problems.iter().filter(|problem| matters(&problem.path));
    findings.extend(problems.map(|problem| (problem.severity, format!("{prefix}{problem}"))));

    if let Some(own) = object["metadata"]["namespace"].as_str() {
        let errors = validation.secrets.iter().filter_map(|secret| secret.outside(own));
        findings.extend(errors.map(|why| (Severity::Error, why)));
    }
    Some(findings)
}
