//! Reads what the administrator and OpenShift have stated.

use std::{io::Read, path::Path};

use actuator_api::manifest::MAX_FILE_BYTES;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::ListParams;
use machine_lease::incumbent;

use super::{Cluster, Result};
use crate::{
    objects::{self, Id, kinds},
    setup::{Sources, Text},
};

/// The name of OpenShift's one Infrastructure, and of its one Proxy.
pub(super) const SINGLETON: &str = "cluster";
/// Its namespace and name.
pub(super) const INSTALL_CONFIG: (&str, &str) = ("kube-system", "cluster-config-v1");

impl Cluster {
    pub async fn sources(&self, images_json: Option<&Path>) -> Result<Sources> {
        let own = &self.namespace;
        Ok(Sources {
            infrastructure: self.get(&Id::new(kinds::INFRASTRUCTURE, SINGLETON)).await?,
            proxy: self.get(&Id::new(kinds::PROXY, SINGLETON)).await?,
            install_config: self.text(INSTALL_CONFIG.0, INSTALL_CONFIG.1, "install-config").await?,
            images: match images_json {
                Some(path) => file(path),
                None => self.text(own, "machine-api-operator-images", "images.json").await?,
            },
            settings: self.text(own, "millwright-operator", "config.yaml").await?,
        })
    }

    async fn text(&self, namespace: &str, name: &str, key: &str) -> Result<Text> {
        let config_map = self.get_in(namespace, &Id::new(kinds::CONFIG_MAP, name)).await?;
        let bytes = match config_map {
            None => Ok(None),
            Some(it) => objects::entry(kinds::CONFIG_MAP, &it, key)
                .map(Some)
                .ok_or_else(|| "the ConfigMap has no such key".into()),
        };
        Ok(Text { place: format!("{key} in the ConfigMap {namespace}/{name}"), bytes })
    }

    /// Those of OpenShift's workloads for configuring nodes that have or may get pods, in words.
    pub async fn foreign_machine_config(&self) -> Result<Vec<String>> {
        let mut found = Vec::new();
        for (kind, name) in [
            (kinds::DEPLOYMENT, "machine-config-operator"),
            (kinds::DEPLOYMENT, "machine-config-controller"),
            (kinds::DAEMON_SET, "machine-config-daemon"),
            (kinds::DAEMON_SET, "machine-config-server"),
        ] {
            let id = Id::new(kind, name);
            let is_stopped = |it: &serde_json::Value| {
                it["spec"]["replicas"] == 0 && it["status"]["replicas"].as_u64() < Some(1)
            };
            let live = self.get_in("openshift-machine-config-operator", &id).await?;
            found.extend(
                live.filter(|it| !is_stopped(it) && !objects::is_ours(it)).map(|_| id.to_string()),
            );
        }
        Ok(found)
    }

    /// The Leases that the incumbent's controllers hold, in words. The wall clock will do here, since
    /// it is the controller that keeps the two apart.
    pub async fn foreign_leases(&self, now: Timestamp) -> Result<Vec<String>> {
        let leases = self.list(kinds::LEASE, &ListParams::default()).await?.unwrap_or_default();
        let held = |lease: Lease| {
            let name =
                lease.metadata.name.as_deref().filter(|it| incumbent::LEASES.contains(it))?;
            let (holder, spec) = (incumbent::foreign_holder(&lease)?, lease.spec.as_ref()?);
            let duration = SignedDuration::from_secs(spec.lease_duration_seconds?.into());
            let is_fresh = now.duration_since(spec.renew_time.as_ref()?.0) < duration;
            is_fresh.then(|| format!("the Lease {name} is held by {holder}"))
        };
        Ok(leases.into_iter().filter_map(|it| held(serde_json::from_value(it).ok()?)).collect())
    }
}

pub(super) fn file(path: &Path) -> Text {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
    let bytes = read.map(|_| Some(bytes)).map_err(|error| error.to_string());
    Text { place: path.display().to_string(), bytes }
}
