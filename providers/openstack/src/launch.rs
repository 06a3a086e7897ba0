//! Create: volumes, then ports, then the server. Each call finds how far the last one came.

use std::{sync::Arc, time::Duration};

use actuator_api::{Context, Error, ErrorKind, Instance, InstanceState, Lookups, Result};
use jiff::Timestamp;

use crate::{
    credentials::Login,
    groups,
    plan::{self, Plan},
    ports, report,
    request::{self, Parts},
    resources::Server,
    site::Site,
    upkeep, user_data, volumes,
};

const LOOKUPS_KEPT: Duration = Duration::from_secs(120);

/// How one part of a create stands.
pub enum Step<T> {
    Done(T),
    /// The call ends here.
    Report(Box<Instance>),
}

impl<T> Step<T> {
    pub fn wait(site: &Site<'_>, what: String) -> Self {
        Self::Report(Box::new(report::waiting(site, InstanceState::Creating, what)))
    }
}

pub struct Launcher {
    window: Duration,
    plans: Lookups<(Login, String, Context), Arc<Plan>>,
    /// By ID and name alone, so that sets which share a new group make it once.
    groups: Lookups<(Login, String, String), Option<String>>,
}

impl Launcher {
    pub fn new(window: Duration) -> Self {
        Self { window, plans: Lookups::new(LOOKUPS_KEPT), groups: Lookups::new(LOOKUPS_KEPT) }
    }

    pub async fn create(&self, site: &Site<'_>) -> Result<Instance> {
        let untouched = |error: Error| match site.has_begun() {
            true => error,
            false => error.with_nothing_made(),
        };
        let looked = Timestamp::now();
        let found = site.find().await?;
        if let Some(server) = &found.own {
            upkeep::adopt(site, server).await?;
            let is_complete = found.duplicates.is_empty() && site.call.spec.floating_ip.is_empty();
            return Ok(report::instance(site, server, is_complete));
        }
        let user_data = user_data::encoded(site.call).map_err(untouched)?;
        let plan = self.plan(site).await.map_err(untouched)?;
        let group = self.group(site).await?;

        site.remember(None)?;
        match self.launch(site, &plan, group.clone(), user_data.as_deref(), looked).await {
            // A kept ID may be of something that has since been replaced under the same name.
            Err(error) if error.kind == ErrorKind::InvalidSpec => {
                self.plans.forget(&plan_key(site));
                self.groups.forget(&group_key(site));
                let is_same = self.plan(site).await? == plan && self.group(site).await? == group;
                Err(if is_same { error } else { error.not_the_spec() })
            }
            outcome => outcome,
        }
    }

    async fn plan(&self, site: &Site<'_>) -> Result<Arc<Plan>> {
        let (spec, context) = (&site.call.spec, &site.call.scope.context);
        let fetch = async { plan::plan(&site.api, spec, context).await.map(Arc::new) };
        self.plans.get(plan_key(site), fetch).await
    }

    async fn group(&self, site: &Site<'_>) -> Result<Option<String>> {
        self.groups.get(group_key(site), groups::ensure(site)).await
    }

    async fn launch(
        &self,
        site: &Site<'_>,
        plan: &Plan,
        group: Option<String>,
        user_data: Option<&str>,
        looked: Timestamp,
    ) -> Result<Instance> {
        let volumes = match volumes::ensure(site, &plan.image).await? {
            Step::Done(volumes) => volumes,
            Step::Report(instance) => return Ok(*instance),
        };
        let ports = match ports::ensure_and_lock(site, &plan.ports, looked, self.window).await? {
            Step::Done(ports) => ports,
            Step::Report(instance) => return Ok(*instance),
        };
        let parts = Parts { ports, volumes, group };
        if let Err(expired) = site.call.check_time() {
            ports::unlock(site, &parts.ports).await;
            return Err(expired);
        }
        let body = request::server(site.call, plan, &parts, user_data);
        match site.api.create_whole::<Server>(body).await {
            Ok(server) => {
                site.remember(Some(&server.id))?;
                let what = format!("Nova to build server {}", server.id);
                let instance = report::waiting(site, InstanceState::Creating, what);
                Ok(Instance { cloud_state: "BUILD".into(), ..instance })
            }
            Err(error) => {
                // After these two, some server may hold the ports.
                if ![ErrorKind::Unavailable, ErrorKind::Conflict].contains(&error.kind) {
                    ports::unlock(site, &parts.ports).await;
                }
                Err(error)
            }
        }
    }
}

fn plan_key(site: &Site<'_>) -> (Login, String, Context) {
    let scope = &site.call.scope;
    (site.api.login.clone(), scope.spec_json.clone(), scope.context.clone())
}

fn group_key(site: &Site<'_>) -> (Login, String, String) {
    let spec = &site.call.spec;
    (site.api.login.clone(), spec.server_group_id.to_string(), spec.server_group_name.to_string())
}
