//! The workers of health checks.

use std::{fmt, sync::Arc};

use prometheus_client::encoding::DescriptorEncoder;

use crate::{Controller, cache::Cache};

pub(crate) async fn serve(_controller: Arc<Controller>) {}

pub(crate) fn encode_metrics(_out: &mut DescriptorEncoder, _cache: &Cache) -> fmt::Result {
    Ok(())
}
