//! A BareMetalHost: what it says, and the edits that we make to it.
//!
//! It stays JSON, so that a write keeps the fields of any version of metal3.

use std::collections::BTreeMap;

use actuator_api::{Call, Machine, ProviderId};
use kube::{ResourceExt, api::DynamicObject};
use serde_json::{Value, json};

use crate::spec::BaremetalSpec;

/// Lets the API server pick out a Machine's hosts. It proves nothing; `consumerRef` does.
pub const MACHINE_LABEL: &str = "millwright.dev/machine-uid";
const CLUSTER: &str = "millwright.dev/cluster";
/// The name of the host that we claimed, which is another on a copy of its manifest. The last release
/// did not set it.
const CLAIMED_HOST: &str = "millwright.dev/claimed-host";
/// The name of the Secret that we make, or may have made, for the host's Machine.
const USER_DATA_SECRET: &str = "millwright.dev/user-data-secret";
pub const MACHINE_API: &str = "machine.openshift.io/v1beta1";
pub const ID_PREFIX: &str = "baremetalhost:///";

const REBOOT: &str = "reboot.metal3.io";
/// metal3 keeps a host off while it has such an annotation. The second is OpenShift's.
const FENCES: [&str; 2] =
    ["reboot.metal3.io/millwright", "reboot.metal3.io/capbm-requested-power-off"];
/// Older OpenShift releases put this on a host.
const OLD_FINALIZER: &str = "machine.machine.openshift.io";

#[derive(Clone, Debug, PartialEq)]
pub struct Host(pub DynamicObject);

/// The Machine that a host's `consumerRef` names.
#[derive(Clone, Copy)]
pub struct Consumer<'a> {
    pub name: &'a str,
    /// OpenShift's provider and installer give none.
    pub uid: Option<&'a str>,
    pub cluster: Option<&'a str>,
}

impl Host {
    pub fn at(&self, pointer: &str) -> &Value {
        self.0.data.pointer(pointer).unwrap_or(&Value::Null)
    }

    pub fn text(&self, pointer: &str) -> &str {
        self.at(pointer).as_str().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.0.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.0.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub fn uid(&self) -> &str {
        self.0.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn labels(&self) -> &BTreeMap<String, String> {
        self.0.labels()
    }

    pub fn provider_id(&self) -> ProviderId {
        ProviderId::new(format!("{ID_PREFIX}{}/{}/{}", self.namespace(), self.name(), self.uid()))
    }

    pub fn state(&self) -> &str {
        match self.text("/status/provisioning/state") {
            "" => "new",
            state => state,
        }
    }

    pub fn error(&self) -> Option<String> {
        match (self.text("/status/errorType"), self.text("/status/errorMessage")) {
            ("", "") => None,
            ("", text) | (text, "") => Some(text.into()),
            (kind, message) => Some(format!("{kind}: {message}")),
        }
    }

    pub fn is_consumed(&self) -> bool {
        !self.at("/spec/consumerRef").is_null()
    }

    /// `None` too if it is consumed by anything but a Machine of its own namespace.
    pub fn consumer(&self) -> Option<Consumer<'_>> {
        let field = |name| self.at("/spec/consumerRef")[name].as_str().unwrap_or_default();
        let is_machine = [field("apiVersion"), field("kind"), field("namespace")]
            == [MACHINE_API, "Machine", self.namespace()];
        let uid = Some(field("uid")).filter(|uid| !uid.is_empty());
        // Whoever claims without a UID would leave our annotation from an earlier claim.
        let cluster = uid.and(self.0.annotations().get(CLUSTER)).map(String::as_str);
        is_machine.then_some(Consumer { name: field("name"), uid, cluster })
    }

    /// Whether its claim was made for this very host. `None` if the claim does not say.
    pub fn is_claimed_itself(&self) -> Option<bool> {
        // Whoever claims without a UID would leave our annotation from an earlier claim.
        self.consumer()?.uid?;
        self.0.annotations().get(CLAIMED_HOST).map(|name| name == self.name())
    }

    pub fn is_being_deleted(&self) -> bool {
        self.0.metadata.deletion_timestamp.is_some()
    }

    pub fn is_available(&self) -> bool {
        matches!(self.state(), "available" | "ready")
    }

    pub fn is_external(&self) -> bool {
        self.at("/spec/externallyProvisioned") == true
    }

    /// Whether its system is none of metal3's making.
    pub fn runs_its_own_system(&self) -> bool {
        self.is_external() || self.state() == "unmanaged"
    }

    pub fn is_online(&self) -> bool {
        self.at("/spec/online") == true
    }

    pub fn is_powered_on(&self) -> bool {
        self.at("/status/poweredOn") == true
    }

    pub fn must_stay_on(&self) -> bool {
        self.at("/spec/disablePowerOff") == true
    }

    pub fn is_held_off(&self) -> bool {
        self.0.annotations().keys().any(|key| key.split('/').next() == Some(REBOOT))
    }

    pub fn has_image(&self) -> bool {
        !self.text("/spec/image/url").is_empty()
            || !self.text("/spec/customDeploy/method").is_empty()
    }

    /// Whether it has been told to provision. An available host ignores its image while offline.
    pub fn is_ordered(&self) -> bool {
        self.has_image() && (self.is_online() || !self.is_available())
    }

    /// Why metal3 neither acts on it nor keeps its status true, if that is so.
    pub fn why_ignored(&self) -> Option<&'static str> {
        let has = |key| self.0.annotations().contains_key(key);
        if has("baremetalhost.metal3.io/paused") {
            Some("paused")
        } else if has("baremetalhost.metal3.io/detached") {
            Some("detached")
        } else {
            (self.state() == "unmanaged").then_some("unmanaged")
        }
    }

    fn with(mut self, field: &str, value: Value) -> Self {
        match (self.0.data.get_mut("spec").and_then(Value::as_object_mut), value) {
            (Some(spec), Value::Null) => drop(spec.remove(field)),
            (Some(spec), value) => drop(spec.insert(field.into(), value)),
            (None, _) => {}
        }
        self
    }

    pub fn claimed_for(&self, call: &Call<BaremetalSpec>) -> Self {
        let Machine { namespace, name, uid, .. } = &call.machine;
        // A host that someone freed by hand may still have its last Machine's fence.
        let mut host = if self.is_consumed() { self.clone() } else { self.unfenced() };
        host.0.labels_mut().insert(MACHINE_LABEL.into(), uid.clone());
        host.0.annotations_mut().insert(CLUSTER.into(), call.cluster_id().to_string());
        host.0.annotations_mut().insert(CLAIMED_HOST.into(), self.name().into());
        host.0.data["spec"]["consumerRef"] = json!({
            "apiVersion": MACHINE_API, "kind": "Machine", "namespace": namespace, "name": name, "uid": uid,
        });
        host
    }

    pub fn noted_secret(&self) -> Option<&str> {
        self.0.annotations().get(USER_DATA_SECRET).map(String::as_str)
    }

    pub fn noting_secret(&self, name: Option<&str>) -> Self {
        let mut host = self.clone();
        match (name, &mut host.0.metadata.annotations) {
            (Some(name), all) => {
                all.get_or_insert_default().insert(USER_DATA_SECRET.into(), name.into());
            }
            (None, Some(all)) => drop(all.remove(USER_DATA_SECRET)),
            (None, None) => {}
        }
        host
    }

    /// `own_secret` stands in for the one that the spec names. With neither, the host keeps its own.
    pub fn ordered(&self, spec: &BaremetalSpec, own_secret: Option<&str>) -> Self {
        let user_data = own_secret.or(spec.user_data.as_ref().map(|it| &*it.name)).map_or_else(
            || self.at("/spec/userData").clone(),
            |name| json!({"name": name, "namespace": self.namespace()}),
        );
        self.clone()
            .with("image", json!(spec.image()))
            .with("customDeploy", json!(spec.custom_deploy()))
            .with("userData", user_data)
            .with("online", true.into())
    }

    /// Told to deprovision, and to power off if it may.
    pub fn cleared(&self) -> Self {
        let fields = ["image", "customDeploy", "userData"].into_iter();
        let host = fields.fold(self.clone(), |host, field| host.with(field, Value::Null));
        host.with("online", self.must_stay_on().into())
    }

    pub fn released(&self) -> Self {
        let mut host = self.unfenced().noting_secret(None).with("consumerRef", Value::Null);
        host.0.labels_mut().remove(MACHINE_LABEL);
        host.0.annotations_mut().remove(CLUSTER);
        host.0.annotations_mut().remove(CLAIMED_HOST);
        host.0.finalizers_mut().retain(|finalizer| finalizer != OLD_FINALIZER);
        host
    }

    pub fn fenced(&self) -> Self {
        let mut host = self.clone();
        host.0.annotations_mut().insert(FENCES[0].into(), json!({"mode": "hard"}).to_string());
        host
    }

    fn unfenced(&self) -> Self {
        let mut host = self.clone();
        if let Some(annotations) = &mut host.0.metadata.annotations {
            annotations.retain(|key, _| !FENCES.contains(&key.as_str()));
        }
        host
    }

    pub fn switched_on(&self) -> Self {
        self.unfenced().with("online", true.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_marks_are_read() {
        for host in stored::samples("claimed host").into_iter().map(Host) {
            let Consumer { name, uid, cluster } = host.consumer().unwrap();
            assert_eq!((name, uid, cluster), ("m", Some("u"), Some("demo")));
            assert_eq!(host.provider_id().as_str(), "baremetalhost:///ns/h/v");
            assert_ne!(host.is_claimed_itself(), Some(false));
            let released = host.released();
            assert!(released.labels().is_empty() && released.0.annotations().is_empty());
        }
    }
}
