//! The worker of one MachineDeployment.

use std::sync::Arc;

use crate::{Controller, cache::Job};

pub(crate) async fn work(_controller: Arc<Controller>, _job: Job) {}
