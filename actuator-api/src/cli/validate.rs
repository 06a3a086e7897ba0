//! `validate FILE…`: one line for each finding, in the form that editors and CI logs link.

use std::{io, path::PathBuf};

use serde_json::Value;

use crate::{ClusterId, Context, Severity, Spec, manifest, spec};

const API_VERSION: &str = "machine.openshift.io/v1beta1";
const CLUSTER_LABEL: &str = "machine.openshift.io/cluster-api-cluster";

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
            let kind = object["kind"].as_str().unwrap_or_default();
            let subject = format!("{kind} {}", name(object).unwrap_or("?"));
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

fn name(object: &Value) -> Option<&str> {
    let names = ["name", "generateName"].map(|key| object["metadata"][key].as_str());
    names.into_iter().flatten().find(|name| !name.is_empty())
}

fn no_machine(objects: &[Value]) -> String {
    let found = match objects.first().map(|object| object["kind"].as_str()) {
        None => String::new(),
        Some(None) => "; its first object has no \"kind\"".into(),
        Some(Some(kind)) => format!("; its first object's kind is {kind:?}"),
    };
    format!("holds no Machine, MachineSet or MachineDeployment{found}")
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
    let foreign = spec::kind_of(&json)
        .is_some_and(|kind| !S::KINDS.iter().any(|ours| ours.eq_ignore_ascii_case(&kind)));
    let cluster_id = machine["metadata"]["labels"][CLUSTER_LABEL].as_str().unwrap_or_default();
    let context = Context { cluster_id: ClusterId::new(cluster_id), ..Context::default() };
    let validation = spec::validate::<S>(&json, &context);
    let problems = validation.problems.iter().filter(|problem| !foreign || problem.path == "kind");
    findings.extend(problems.map(|problem| (problem.severity, format!("{prefix}{problem}"))));

    if let Some(own) = object["metadata"]["namespace"].as_str() {
        let errors = validation.secrets.iter().filter_map(|secret| secret.outside(own));
        findings.extend(errors.map(|why| (Severity::Error, why)));
    }
    Some(findings)
}
