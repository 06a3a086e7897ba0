//! Objects read so that a bad one stops no watch.

use std::{borrow::Cow, collections::BTreeMap};

use k8s_openapi::{
    api::core::v1::{Node, NodeSpec, NodeStatus},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference, Time},
};
use kube::Resource;
use machine_api::{
    Machine, MachineSet, MachineSetSpec, MachineSetStatus, MachineSpec, MachineStatus,
    ipam::{Claim, ClaimSpec, ClaimStatus},
};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::value::RawValue;

/// An object whose spec or status, if it could not be read, is left blank.
#[derive(Clone, Debug)]
pub(crate) struct Loose<K> {
    pub object: K,
    /// The field that could not be read, and why.
    pub unreadable: Option<String>,
}

/// A kind made of metadata, a spec and a status.
pub(crate) trait Parts: Resource<DynamicType = ()> {
    type Spec: Default + DeserializeOwned;
    type Status: DeserializeOwned;
    fn join(metadata: ObjectMeta, spec: Self::Spec, status: Option<Self::Status>) -> Self;
}

macro_rules! parts {
    ($($kind:ident: $spec:ty, $status:ty;)+) => {$(
        impl $crate::cache::loose::Parts for $kind {
            type Spec = $spec;
            type Status = $status;
            fn join(metadata: kube::api::ObjectMeta, spec: $spec, status: Option<$status>) -> Self {
                Self { metadata, spec, status }
            }
        }
    )+};
}
pub(super) use parts;

parts! {
    Machine: MachineSpec, MachineStatus;
    MachineSet: MachineSetSpec, MachineSetStatus;
    Claim: ClaimSpec, ClaimStatus;
    Node: Option<NodeSpec>, NodeStatus;
}

#[derive(Deserialize)]
struct Envelope {
    metadata: Metadata,
    spec: Option<Box<RawValue>>,
    status: Option<Box<RawValue>>,
}

/// ObjectMeta without `managedFields`, which is half an object's bytes and as deep as its spec.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
    finalizers: Option<Vec<String>>,
    owner_references: Option<Vec<OwnerReference>>,
}

impl From<Metadata> for ObjectMeta {
    fn from(m: Metadata) -> Self {
        Self {
            name: m.name,
            namespace: m.namespace,
            uid: m.uid,
            resource_version: m.resource_version,
            generation: m.generation,
            creation_timestamp: m.creation_timestamp,
            deletion_timestamp: m.deletion_timestamp,
            labels: m.labels,
            annotations: m.annotations,
            finalizers: m.finalizers,
            owner_references: m.owner_references,
            ..Self::default()
        }
    }
}

fn read<T: DeserializeOwned>(
    part: &str,
    raw: Option<Box<RawValue>>,
    why: &mut Option<String>,
) -> Option<T> {
    let raw = raw?;
    serde_json::from_str(raw.get()).ok().or_else(|| {
        // Again, the slower way that knows where it is.
        let mut json = serde_json::Deserializer::from_str(raw.get());
        let result = serde_path_to_error::deserialize(&mut json);
        result
            .map_err(|error| *why = Some(format!("{part}.{}: {}", error.path(), error.inner())))
            .ok()
    })
}

impl<'de, K: Parts> Deserialize<'de> for Loose<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Envelope { metadata, spec, status } = Envelope::deserialize(deserializer)?;
        let mut unreadable = None;
        let status = read("status", status, &mut unreadable);
        let spec = read("spec", spec, &mut unreadable).unwrap_or_default();
        Ok(Self { object: K::join(metadata.into(), spec, status), unreadable })
    }
}

impl<K: Parts> Resource for Loose<K> {
    type DynamicType = ();
    type Scope = K::Scope;

    fn kind((): &()) -> Cow<'_, str> {
        K::kind(&())
    }

    fn group((): &()) -> Cow<'_, str> {
        K::group(&())
    }

    fn version((): &()) -> Cow<'_, str> {
        K::version(&())
    }

    fn plural((): &()) -> Cow<'_, str> {
        K::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        self.object.meta()
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.object.meta_mut()
    }
}
