//! What OpenShift's machine-config operator did for a pool besides merging its MachineConfigs.

pub mod certificates;
mod hand_over;
mod merging;

use kit_plan::Raw;
use serde_json::Value;

pub(crate) use self::{
    hand_over::{check as check_hand_over, is_asked as is_hand_over_asked},
    merging::complete,
};
use crate::Cluster;

/// Where OpenShift's operators publish ConfigMaps for each other.
pub const MANAGED_NAMESPACE: &str = "openshift-config-managed";

/// What the controller has read of OpenShift's own objects.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observed {
    /// Each image mirror's location, with the object that names it.
    pub mirrors: Vec<(String, String)>,
    /// Why a CA is not being kept current.
    pub problems: Vec<String>,
}

/// Whether OpenShift configured the cluster's nodes. Only an administrator can create the objects that say so,
/// whereas elsewhere anyone might own a namespace with one of OpenShift's names.
pub fn configured(cluster: &Cluster) -> bool {
    cluster.configs.values().any(|it| it.is_inherited())
}

/// The mirrors in an ImageDigestMirrorSet, ImageTagMirrorSet or ImageContentSourcePolicy.
pub fn mirrors(kind: &str, object: &Raw) -> Vec<(String, String)> {
    let spec: Value = object.part("spec").unwrap_or_default();
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let rules = ["imageDigestMirrors", "imageTagMirrors", "repositoryDigestMirrors"];
    let rules = rules.into_iter().flat_map(|field| list(&spec[field]));
    let named = |it: Value| Some((it.as_str()?.into(), format!("{kind} {}", object.name())));
    rules.flat_map(|rule| list(&rule["mirrors"])).filter_map(named).collect()
}
