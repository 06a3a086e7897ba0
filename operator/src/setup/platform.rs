//! The cluster's platform and proxy, as OpenShift or its installer states them.

use kit_plan::Raw;
use serde::Deserialize;

use super::{Proxy, Sources, member};

/// What the operator needs of OpenShift's Infrastructure. All but `platform_spec` is from its status.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Infrastructure {
    platform_status: Platform,
    /// The deprecated place of the platform's type.
    platform: String,
    platform_spec: Platform,
    #[serde(rename = "apiServerInternalURI")]
    api_server_internal_uri: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Platform {
    #[serde(default)]
    r#type: String,
}

/// What a provider talks to, which decides the credentials that its pod gets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reach {
    /// One with workload identity and spot instances.
    PublicCloud,
    PrivateCloud,
    /// The cluster's own API.
    Cluster,
}

/// One of the providers that images.json has a key for.
#[derive(Debug)]
pub(crate) struct BuiltIn {
    /// Also its platform's name, in lower case.
    pub name: &'static str,
    pub image_key: &'static str,
    pub reach: Reach,
}

#[rustfmt::skip]
const BUILT_IN: &[BuiltIn] = &[
    BuiltIn { name: "aws", image_key: "clusterAPIControllerAWS", reach: Reach::PublicCloud },
    BuiltIn { name: "azure", image_key: "clusterAPIControllerAzure", reach: Reach::PublicCloud },
    BuiltIn { name: "gcp", image_key: "clusterAPIControllerGCP", reach: Reach::PublicCloud },
    BuiltIn { name: "openstack", image_key: "clusterAPIControllerOpenStack", reach: Reach::PrivateCloud },
    BuiltIn { name: "vsphere", image_key: "clusterAPIControllerVSphere", reach: Reach::PrivateCloud },
    BuiltIn { name: "ovirt", image_key: "clusterAPIControllerOvirt", reach: Reach::PrivateCloud },
    BuiltIn { name: "libvirt", image_key: "clusterAPIControllerLibvirt", reach: Reach::PrivateCloud },
    BuiltIn { name: "baremetal", image_key: "clusterAPIControllerBareMetal", reach: Reach::Cluster },
    BuiltIn { name: "kubemark", image_key: "clusterAPIControllerKubemark", reach: Reach::Cluster },
];

impl Infrastructure {
    pub fn read(object: &Raw) -> Self {
        let part = |name| object.part::<Self>(name).unwrap_or_default();
        Self { platform_spec: part("spec").platform_spec, ..part("status") }
    }
}

impl BuiltIn {
    pub fn named(name: &str) -> Option<&'static Self> {
        BUILT_IN.iter().find(|it| it.name.eq_ignore_ascii_case(name))
    }

    pub(super) fn names() -> String {
        BUILT_IN.iter().map(|it| it.name).collect::<Vec<_>>().join(", ")
    }
}

pub(super) fn has_no_machines(platform: &str) -> bool {
    ["None", "External"].iter().any(|name| name.eq_ignore_ascii_case(platform))
}

/// `None` on plain Kubernetes, where neither of OpenShift's objects exists.
pub(super) fn find(sources: &Sources) -> Result<Option<String>, String> {
    if let Some(it) = &sources.infrastructure {
        let types = [&it.platform_status.r#type, &it.platform, &it.platform_spec.r#type];
        let silent = "the Infrastructure cluster has no status.platformStatus.type";
        return Ok(Some(types.into_iter().find(|name| !name.is_empty()).ok_or(silent)?.clone()));
    }
    let text = &sources.install_config;
    if text.bytes()?.is_none() {
        return Ok(None);
    }
    let config = text.document()?.unwrap_or_default();
    let listed = member(&config, "platform").as_object().into_iter().flatten();
    let mut names: Vec<_> = listed.collect();
    // An installer may write the others as null, and a person `kubemark:` with nothing after it.
    if names.len() > 1 {
        names.retain(|(_, settings)| !settings.is_null());
    }
    match names[..] {
        [(name, _)] => Ok(Some(name.clone())),
        _ => Err(text.problem("platform: expected exactly one, such as `platform: {aws: {}}`")),
    }
}

/// Where nodes reach the API servers.
pub(super) fn internal_host(sources: &Sources) -> Option<String> {
    let uri: http::Uri = sources.infrastructure.as_ref()?.api_server_internal_uri.parse().ok()?;
    Some(uri.host()?.trim_matches(['[', ']']).to_ascii_lowercase())
        .filter(|host| super::settings::is_host(host))
}

pub(super) fn proxy(sources: &Sources) -> Result<Proxy, String> {
    if sources.proxy.is_some() || sources.infrastructure.is_some() {
        return Ok(sources.proxy.clone().unwrap_or_default());
    }
    let config = sources.install_config.document()?.unwrap_or_default();
    let field = |name| member(member(&config, "proxy"), name).as_str().unwrap_or_default().into();
    Ok(Proxy {
        http_proxy: field("httpProxy"),
        https_proxy: field("httpsProxy"),
        no_proxy: field("noProxy"),
    })
}
