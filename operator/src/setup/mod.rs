//! What should run, worked out from the platform, images.json and the operator's settings.

mod images;
mod payload;
mod platform;
mod settings;

use std::collections::BTreeMap;

use actuator_api::{GoDuration, manifest};
use rustls::{
    client::verify_server_name,
    pki_types::{CertificateDer, pem::PemObject},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::images::Images;
pub(crate) use self::{
    payload::tag_advice,
    platform::{BuiltIn, Infrastructure, Reach},
    settings::check_label,
};

/// A text that an administrator wrote, and where it was looked for.
#[derive(Clone, Debug)]
pub(crate) struct Text {
    pub place: String,
    /// `None` if its ConfigMap does not exist.
    pub bytes: Result<Option<Vec<u8>>, String>,
}

/// All that decides the [`Setup`].
#[derive(Clone, Debug)]
pub(crate) struct Sources {
    pub infrastructure: Option<Infrastructure>,
    /// The status of OpenShift's Proxy, which has what OpenShift has checked and completed.
    pub proxy: Option<Proxy>,
    pub install_config: Text,
    pub images: Text,
    pub settings: Text,
    /// Whether a release payload runs the operator.
    pub in_payload: bool,
}

/// The last good one is stored, and stands in while the sources are broken. So a new field needs a
/// default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Setup {
    /// Empty when there is no provider, and so no controller.
    pub controller_image: String,
    /// The platform's comes first.
    pub providers: Vec<Provider>,
    /// The provider whose image watches for the cloud taking a spot instance back.
    pub termination_handler: Option<String>,
    #[serde(default)]
    pub machine_config: Option<MachineConfig>,
    pub proxy: Proxy,
    pub conformance: bool,
    pub certificate_lifetime: GoDuration,
    /// Never stored: a takeover is allowed only while the settings say so.
    #[serde(skip)]
    pub take_over: bool,
    /// Never stored either, since a release payload allows a takeover too.
    #[serde(skip)]
    pub in_payload: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Provider {
    pub name: String,
    pub image: String,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub secrets: Vec<String>,
    pub service_account: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Proxy {
    pub http_proxy: String,
    pub https_proxy: String,
    pub no_proxy: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct MachineConfig {
    pub image: String,
    /// The name or address at which booting nodes reach the control plane, if that is known.
    pub host: Option<String>,
    /// Never stored, since it holds a key.
    #[serde(skip)]
    pub inherited: Option<InheritedCertificate>,
}

impl MachineConfig {
    /// The host, if the server has an inherited certificate that is not valid for it.
    pub fn uncertified_host(&self) -> Option<String> {
        let pem = &self.inherited.as_ref()?.certificate;
        let check = |host: &str| {
            let der = CertificateDer::from_pem_slice(pem.as_bytes()).ok()?;
            verify_server_name(&(&der).try_into().ok()?, &host.try_into().ok()?).ok()
        };
        self.host.clone().filter(|host| check(host).is_none())
    }
}

/// That of OpenShift's machine-config server, in PEM. The cluster's user data trusts no other, and has no token.
#[derive(Clone, PartialEq, derive_more::Debug)]
pub(crate) struct InheritedCertificate {
    pub ca: String,
    pub certificate: String,
    #[debug(skip)]
    pub key: String,
}

impl Sources {
    /// The setup, or a problem that names its place.
    pub fn resolve(&self) -> Result<Setup, String> {
        let settings = settings::read(&self.settings)?;
        let platform = platform::find(self)?;
        let mut providers = self.providers(platform.as_deref(), settings.providers)?;
        let termination_handler = termination_handler(platform.as_deref(), &providers);

        let mut controller_image = String::new();
        if !providers.is_empty() {
            let images = Images::read(&self.images)?;
            controller_image = images.get(images::CONTROLLER)?;
            for provider in providers.iter_mut().filter(|provider| provider.image.is_empty()) {
                if let Some(built_in) = BuiltIn::named(&provider.name) {
                    provider.image = images
                        .get(built_in.image_key)
                        .map_err(|why| self.with_tag_advice(why, built_in))?;
                }
            }
        }
        Ok(Setup {
            controller_image,
            providers,
            termination_handler,
            machine_config: self.machine_config(settings.machine_config_host)?,
            proxy: settings.proxy.map_or_else(|| platform::proxy(self), Ok)?,
            conformance: settings.conformance,
            certificate_lifetime: settings
                .certificate_lifetime
                .unwrap_or(settings::DEFAULT_LIFETIME),
            take_over: settings.take_over,
            in_payload: self.in_payload,
        })
    }

    fn with_tag_advice(&self, problem: String, provider: &BuiltIn) -> String {
        match tag_advice(&format!("actuator-{}", provider.name)).filter(|_| self.in_payload) {
            Some(advice) => format!("{problem}: {advice}"),
            None => problem,
        }
    }

    /// The platform's provider, if it has one, and those that the settings list.
    fn providers(
        &self,
        platform: Option<&str>,
        listed: Option<Vec<Provider>>,
    ) -> Result<Vec<Provider>, String> {
        let known = BuiltIn::names();
        let place = &self.settings.place;
        let Some(platform) = platform else {
            // An error and not an empty list, so that settings deleted by mistake remove nothing.
            return listed.ok_or_else(|| {
                format!(
                    "no provider is set: put `providers: [{{name: aws}}]`, or the like, under \
                     {place}. These are built in: {known}"
                )
            });
        };
        let mut providers = listed.unwrap_or_default();
        if let Some(BuiltIn { name, .. }) = BuiltIn::named(platform) {
            let listed = providers.iter().position(|provider| provider.name == *name);
            let unlisted = Provider { name: (*name).into(), ..Provider::default() };
            let own = listed.map_or(unlisted, |index| providers.remove(index));
            providers.insert(0, own);
        } else if providers.is_empty() && !platform::has_no_machines(platform) {
            return Err(format!(
                "no provider is built in for the platform {platform:?}, only for {known}; \
                 list one under providers in {place}"
            ));
        }
        Ok(providers)
    }

    /// Where no provider is needed, neither is images.json.
    fn machine_config(&self, host: Option<String>) -> Result<Option<MachineConfig>, String> {
        if self.images.bytes()?.is_none() {
            return Ok(None);
        }
        let image = Images::read(&self.images)?.get_if_there(images::MACHINE_CONFIG)?;
        Ok(image.map(|image| MachineConfig {
            image,
            host: host.or_else(|| platform::internal_host(self)),
            inherited: None,
        }))
    }
}

/// Nothing on a spot Node says which cloud it is on, so there is one handler: the platform's, or
/// on plain Kubernetes that of the first public cloud in the list.
fn termination_handler(platform: Option<&str>, providers: &[Provider]) -> Option<String> {
    let public = |name| BuiltIn::named(name).filter(|it| it.reach == Reach::PublicCloud);
    let cloud = match platform {
        Some(platform) => public(platform),
        None => providers.iter().find_map(|provider| public(&provider.name)),
    };
    cloud.map(|it| it.name.into())
}

impl Text {
    /// As much as a ConfigMap holds.
    pub const MOST_BYTES: usize = 1 << 20;

    fn problem(&self, why: impl std::fmt::Display) -> String {
        format!("{}: {why}", self.place)
    }

    fn bytes(&self) -> Result<Option<&[u8]>, String> {
        match self.bytes.as_ref().map_err(|why| self.problem(why))? {
            Some(bytes) if bytes.len() > Self::MOST_BYTES => {
                Err(self.problem("is larger than 1 MiB"))
            }
            bytes => Ok(bytes.as_deref()),
        }
    }

    /// Its one YAML or JSON document; `None` if it is missing or empty.
    fn document(&self) -> Result<Option<Value>, String> {
        let bytes = self.bytes()?.unwrap_or_default();
        let mut documents = manifest::parse(bytes).map_err(|why| self.problem(why))?;
        match documents.len() {
            0 | 1 => Ok(documents.pop()),
            count => Err(self.problem(format!("holds {count} documents; expected one"))),
        }
    }
}

/// The member of this name, in any letter case as Go takes it; null if there is none.
fn member<'a>(object: &'a Value, name: &str) -> &'a Value {
    let members = object.as_object().into_iter().flatten();
    let mut spellings = members.filter(|(key, _)| key.eq_ignore_ascii_case(name));
    object.get(name).or_else(|| Some(spellings.next()?.1)).unwrap_or(&Value::Null)
}

#[cfg(test)]
mod tests;
