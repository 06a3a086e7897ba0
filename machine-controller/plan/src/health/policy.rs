//! What a check asks for, read and checked.

use std::{collections::BTreeMap, time::Duration};

use actuator_api::GoDuration;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kit_plan::{Portion, Why, selector};
use kube::{ResourceExt, core::Selector};
use machine_api::{
    health_check::{DEFAULT_MAX_UNHEALTHY, DEFAULT_NODE_STARTUP_TIMEOUT, MachineHealthCheck},
    names,
};

use super::{Check, Form, config_map, external::Template};
use crate::conditions::INVALID_CONFIGURATION;

/// All that a Node's condition can be.
pub(super) const STATUSES: [&str; 3] = ["True", "False", "Unknown"];

#[derive(Clone)]
pub(super) struct Policy {
    pub form: Form,
    pub selector: Selector,
    pub rules: Vec<Rule>,
    pub limit: Portion,
    /// `None` for no limit.
    pub startup: Option<Duration>,
    pub strategy: Strategy,
}

/// A state of a Node that must not last.
#[derive(Clone, Debug)]
pub(super) struct Rule {
    pub type_: String,
    pub status: String,
    pub timeout: Duration,
}

#[derive(Clone)]
pub(super) enum Strategy {
    Delete,
    Fence,
    External(Template),
}

fn invalid(message: impl Into<String>) -> Why {
    Why::new(INVALID_CONFIGURATION, message)
}

impl Policy {
    /// The error says why the check repairs nothing until it is mended.
    pub fn read(check: &Check, config_map: Option<&BTreeMap<String, String>>) -> Result<Self, Why> {
        if let Some(why) = &check.unreadable {
            return Err(invalid(&**why));
        }
        let spec = &check.object.spec;
        let limit = spec.max_unhealthy.clone();
        let limit = limit.unwrap_or_else(|| IntOrString::String(DEFAULT_MAX_UNHEALTHY.into()));
        let startup = startup(&check.object)?;
        let rules = rules_in_force(check, config_map)?;
        Ok(Self {
            form: check.form,
            selector: selector::read(&spec.selector).map_err(invalid)?,
            rules,
            limit: Portion::read("spec.maxUnhealthy", &limit).map_err(invalid)?,
            startup,
            strategy: strategy(&check.object)?,
        })
    }

    /// As much of a paused or invalid check as tells which Machines it finds unhealthy. It allows no repair.
    pub fn of_stopped(
        check: &Check,
        config_map: Option<&BTreeMap<String, String>>,
    ) -> Option<Self> {
        // The spec of an unreadable check is blank, and would select every Machine.
        let spec = check.unreadable.is_none().then_some(&check.object.spec)?;
        Some(Self {
            form: check.form,
            selector: selector::read(&spec.selector).ok()?,
            rules: rules_in_force(check, config_map).unwrap_or_default(),
            limit: Portion::Number(0),
            startup: startup(&check.object).unwrap_or_default(),
            strategy: Strategy::Delete,
        })
    }

    pub fn template(&self) -> Option<&Template> {
        match &self.strategy {
            Strategy::External(template) => Some(template),
            Strategy::Delete | Strategy::Fence => None,
        }
    }
}

pub(super) fn duration(field: &str, text: &str) -> Result<Duration, String> {
    text.parse().map(|GoDuration(duration)| duration).map_err(|why| format!("{field}: {why}"))
}

fn startup(check: &MachineHealthCheck) -> Result<Option<Duration>, Why> {
    let text = check.spec.node_startup_timeout.as_deref().unwrap_or(DEFAULT_NODE_STARTUP_TIMEOUT);
    let startup = duration("spec.nodeStartupTimeout", text).map_err(invalid)?;
    Ok(Some(startup).filter(|startup| !startup.is_zero()))
}

fn rules_in_force(
    check: &Check,
    config_map: Option<&BTreeMap<String, String>>,
) -> Result<Vec<Rule>, Why> {
    let own = rules(&check.object).map_err(invalid)?;
    if own.is_empty() && check.form == Form::V1Alpha1 {
        return config_map::rules(config_map)
            .map_err(|message| Why { reason: "InvalidConfigMap", message });
    }
    Ok(own)
}

fn rules(check: &MachineHealthCheck) -> Result<Vec<Rule>, String> {
    let conditions = check.spec.unhealthy_conditions.iter().enumerate();
    conditions
        .map(|(index, condition)| {
            let field = format!("spec.unhealthyConditions[{index}].timeout");
            // As in Go, where a missing duration is zero.
            let timeout = duration(&field, condition.timeout.as_deref().unwrap_or("0"))?;
            Ok(Rule { type_: condition.type_.clone(), status: condition.status.clone(), timeout })
        })
        .collect()
}

fn strategy(check: &MachineHealthCheck) -> Result<Strategy, Why> {
    if let Some(reference) = &check.spec.remediation_template {
        return Ok(Strategy::External(Template::read(reference).map_err(invalid)?));
    }
    let mut strategy = Strategy::Delete;
    for key in names::REMEDIATION_STRATEGY {
        let Some(value) = check.annotations().get(key) else { continue };
        match value.trim().to_ascii_lowercase().as_str() {
            "" => {}
            "external-baremetal" | "reboot" => strategy = Strategy::Fence,
            _ => {
                let message = format!(
                    "annotation {key}: {value:?} is no strategy; set it to external-baremetal to \
                     have Machines fenced, or remove it to have them deleted"
                );
                return Err(Why { reason: "UnknownStrategy", message });
            }
        }
    }
    Ok(strategy)
}
