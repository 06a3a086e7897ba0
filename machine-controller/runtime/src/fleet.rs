//! Orphans.

use std::sync::Arc;

use crate::Controller;

pub(crate) async fn serve(_controller: Arc<Controller>, _namespace: &str) {}
