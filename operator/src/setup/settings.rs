//! The operator's own settings.

use std::{ops::RangeInclusive, time::Duration};

use actuator_api::{GoDuration, Problems, Severity, spec};
use kit_plan::names::{is_dns_label, is_object_name};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{BuiltIn, Provider, Proxy, Text, images};

pub(super) const DEFAULT_LIFETIME: GoDuration = GoDuration(Duration::from_hours(90 * 24));
const LIFETIMES: RangeInclusive<Duration> = Duration::from_mins(1)..=Duration::from_hours(87_600);
const MOST_PROVIDERS: usize = 32;
/// With `actuator-` before it, it names a Service.
const LONGEST_NAME: usize = 54;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Settings {
    /// `Some` of an empty list says that none is wanted.
    pub providers: Option<Vec<Provider>>,
    pub proxy: Option<Proxy>,
    pub conformance: bool,
    pub certificate_lifetime: Option<GoDuration>,
    pub machine_config_host: Option<String>,
    pub take_over: bool,
}

pub(super) fn read(text: &Text) -> Result<Settings, String> {
    let Some(document) = text.document()? else { return Ok(Settings::default()) };
    let mut problems = Problems::default();
    let mut settings: Settings = spec::decode(document, &mut problems);
    settings.providers.iter_mut().flatten().for_each(|it| it.name.make_ascii_lowercase());
    settings.machine_config_host.iter_mut().for_each(|host| host.make_ascii_lowercase());
    settings.check(&mut problems);
    // An unknown field counts: a misspelt `providers` would otherwise remove them all.
    match problems.iter().find(|problem| problem.severity > Severity::Note) {
        Some(problem) => Err(text.problem(format!("{}: {}", problem.path, problem.message))),
        None => Ok(settings),
    }
}

impl Settings {
    fn check(&self, problems: &mut Problems) {
        if self.certificate_lifetime.is_some_and(|it| !LIFETIMES.contains(&it.0)) {
            problems.error("certificateLifetime", "must be from 1m to 87600h");
        }
        if self.machine_config_host.as_ref().is_some_and(|host| !is_host(host)) {
            problems
                .error("machineConfigHost", "must be a DNS name or an IP address, with no port");
        }
        let providers = self.providers.as_deref().unwrap_or_default();
        if providers.len() > MOST_PROVIDERS {
            return problems.error("providers", format!("has more than {MOST_PROVIDERS} entries"));
        }
        for (index, provider) in providers.iter().enumerate() {
            let mut refuse =
                |field, why: &str| problems.error(format!("providers[{index}].{field}"), why);
            if let Err(why) = check_label(&provider.name, LONGEST_NAME) {
                refuse("name", &why);
            }
            if providers[..index].iter().any(|earlier| earlier.name == provider.name) {
                refuse("name", "is listed twice");
            }
            if provider.image.is_empty() && BuiltIn::named(&provider.name).is_none() {
                refuse("image", &format!("is needed, but for {}", BuiltIn::names()));
            } else if !provider.image.is_empty()
                && let Err(why) = images::check(&provider.image)
            {
                refuse("image", why);
            }
            // Each is also a folder's name.
            if !provider.secrets.iter().all(|name| is_object_name(name)) {
                refuse("secrets", "holds something that is not a Secret's name");
            }
        }
    }
}

pub(super) fn is_host(text: &str) -> bool {
    text.parse::<std::net::IpAddr>().is_ok() || text.split('.').all(is_dns_label)
}

pub(crate) fn check_label(text: &str, longest: usize) -> Result<(), String> {
    if text.len() <= longest && is_dns_label(text) {
        Ok(())
    } else {
        Err(format!("expected 1 to {longest} lower-case letters, digits and inner hyphens"))
    }
}
