//! Finding, launching, tagging and terminating instances.

use std::time::Duration;

use actuator_api::{ClusterId, ErrorKind, Result};
use aws_sdk_ec2::{operation::run_instances::builders::RunInstancesInputBuilder, types::Filter};

use super::{Session, exactly};
use crate::{
    errors::{from_sdk, from_sdk_create},
    report::Server,
    tags::{self, Tags},
};

/// EC2 asks for pages of at most 1000.
const PAGE: i32 = 1000;

/// What to find an instance by. These are filters, which answer a miss with nothing, not an error.
#[derive(Clone, Copy)]
pub enum By {
    Uid,
    Name,
    Id,
    Address,
}

impl By {
    fn filter(self) -> String {
        match self {
            Self::Uid => format!("tag:{}", tags::UID),
            Self::Name => format!("tag:{}", tags::NAME),
            Self::Id => "instance-id".into(),
            Self::Address => "private-ip-address".into(),
        }
    }

    fn value(self, server: &Server) -> Option<&str> {
        match self {
            Self::Uid => tags::value(server.ec2.tags(), tags::UID),
            Self::Name => tags::value(server.ec2.tags(), tags::NAME),
            Self::Id => server.ec2.instance_id(),
            Self::Address => server.ec2.private_ip_address(),
        }
    }
}

impl Session {
    pub async fn find(&self, by: By, value: &str) -> Result<Vec<Server>> {
        let search = |values: Vec<String>| self.describe(exactly(&by.filter(), &values));
        let answer = self.searches[by as usize].ask(value.into(), Duration::ZERO, search).await;
        let all = answer.as_deref().map_err(Clone::clone)?;
        Ok(all.iter().filter(|server| by.value(server) == Some(value)).cloned().collect())
    }

    pub async fn in_cluster(&self, cluster: &ClusterId) -> Result<Vec<Server>> {
        self.describe(exactly(&format!("tag:{}", tags::cluster_key(cluster)), &[tags::OWNED])).await
    }

    async fn describe(&self, filter: Filter) -> Result<Vec<Server>> {
        let ask = self.ec2.describe_instances().filters(filter).max_results(PAGE);
        let reservations =
            ask.into_paginator().items().send().try_collect().await.map_err(from_sdk)?;
        let servers = reservations.into_iter().flat_map(|reservation| {
            let account = reservation.owner_id.unwrap_or_default();
            let instances = reservation.instances.unwrap_or_default().into_iter();
            instances.map(move |ec2| Server { account: account.clone(), ec2 })
        });
        Ok(servers.collect())
    }

    pub async fn run(&self, request: RunInstancesInputBuilder) -> Result<Server> {
        let reply = Box::pin(request.send_with(&self.ec2)).await.map_err(from_sdk_create)?;
        let ec2 = reply.instances.unwrap_or_default().pop();
        let ec2 = ec2.ok_or_else(|| ErrorKind::Unavailable.because("EC2 named no instance"))?;
        Ok(Server { account: reply.owner_id.unwrap_or_default(), ec2 })
    }

    pub async fn tag(&self, id: &str, tags: Tags) -> Result<()> {
        let ask = self.ec2.create_tags().resources(id).set_tags(Some(tags::for_ec2(tags)));
        Box::pin(ask.send()).await.map(drop).map_err(from_sdk)
    }

    pub async fn terminate(&self, id: &str) -> Result<()> {
        let ask = self.ec2.terminate_instances().instance_ids(id);
        Box::pin(ask.send()).await.map(drop).map_err(from_sdk)
    }
}
