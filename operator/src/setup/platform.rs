//! The cluster's platform and proxy, as OpenShift or its installer states them.

use serde_json::Value;

use super::{Proxy, Sources, member};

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
    if let Some(infrastructure) = &sources.infrastructure {
        let places = ["/status/platformStatus/type", "/status/platform", "/spec/platformSpec/type"];
        let mut types = places.iter().filter_map(|place| infrastructure.pointer(place)?.as_str());
        let silent = "the Infrastructure cluster has no status.platformStatus.type";
        return Ok(Some(types.find(|name| !name.is_empty()).ok_or(silent)?.into()));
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
    let uri: http::Uri = sources.infrastructure.as_ref()?["status"]["apiServerInternalURI"]
        .as_str()?
        .parse()
        .ok()?;
    Some(uri.host()?.trim_matches(['[', ']']).to_ascii_lowercase())
        .filter(|host| super::settings::is_host(host))
}

/// The Proxy's status has what OpenShift has checked and completed.
pub(super) fn proxy(sources: &Sources) -> Result<Proxy, String> {
    let stated = match (&sources.proxy, &sources.infrastructure) {
        (Some(proxy), _) => proxy["status"].clone(),
        (None, Some(_)) => Value::Null,
        (None, None) => {
            member(&sources.install_config.document()?.unwrap_or_default(), "proxy").clone()
        }
    };
    let field = |name| member(&stated, name).as_str().unwrap_or_default().to_owned();
    Ok(Proxy {
        http_proxy: field("httpProxy"),
        https_proxy: field("httpsProxy"),
        no_proxy: field("noProxy"),
    })
}
