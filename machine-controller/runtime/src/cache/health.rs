//! Health checks in the cache.

use std::sync::Arc;

use kube::Client;

use super::Cache;

#[derive(Default)]
pub(crate) struct Health {}

impl Health {
    /// A Machine of the namespace, or its Node, has changed.
    pub(super) fn wake(&self, _namespace: &str) {}
}

impl Cache {
    pub(super) fn follow_health(self: &Arc<Self>, _client: &Client, _namespace: &str) {}
}
