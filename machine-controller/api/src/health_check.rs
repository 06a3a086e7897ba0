//! The MachineHealthCheck resource.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

/// The definitions of both forms.
pub fn crds() -> Vec<CustomResourceDefinition> {
    Vec::new()
}
