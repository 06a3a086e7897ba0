//! The provider: joins the spec, its translation and the cloud.

use std::{convert::Infallible, time::Duration};

use actuator_api::{
    Behaviour, Call, Deletion, Error, Instance, Listed, OptionalCall, Presence, Provider,
    Resources, Result, Scope, async_trait, documents, http::in_time,
};

use crate::{cloud::Sessions, flags::Flags, holding::Holding, spec::AwsSpec, tags};

pub struct Aws {
    sessions: Sessions,
    window: Duration,
}

impl Aws {
    pub async fn start(flags: Flags) -> Result<Self, Infallible> {
        Ok(Self { window: flags.visibility_window.0, sessions: Sessions::new(flags) })
    }

    async fn found<'a>(&self, call: &'a Call<AwsSpec>) -> Result<Holding<'a>> {
        let mut holding = Holding::open(&self.sessions, call, self.window).await?;
        holding.find().await?;
        holding.check_account().await?;
        Ok(holding)
    }
}

#[async_trait]
impl Provider for Aws {
    type Spec = AwsSpec;
    const NAME: &'static str = "aws";
    const VERSION: &'static str = env!("CARGO_PKG_VERSION");
    const OPTIONAL_CALLS: &'static [OptionalCall] = &[OptionalCall::List, OptionalCall::Capacity];
    const DOCUMENTS: &'static [&'static str] = &[documents::INFRASTRUCTURE, documents::CA_BUNDLE];

    fn behaviour(&self) -> Behaviour {
        Behaviour { visibility_window: self.window, create_is_repeatable: true }
    }

    async fn create(&self, call: &Call<AwsSpec>) -> Result<Instance> {
        in_time(async {
            let holding = Holding::open(&self.sessions, call, self.window).await;
            holding.map_err(Error::with_nothing_made)?.create().await
        })
        .await
    }

    async fn exists(&self, call: &Call<AwsSpec>) -> Result<Presence> {
        in_time(async {
            let holding = self.found(call).await?;
            let Some(server) = holding.server() else { return Ok(Presence::Absent) };
            holding.report(server).await.map(Presence::Present)
        })
        .await
    }

    async fn update(&self, call: &Call<AwsSpec>) -> Result<Presence> {
        in_time(async { Ok(self.found(call).await?.update().await?.into()) }).await
    }

    /// The instance itself shows which volumes would go with it, whatever Kubernetes knows of them.
    async fn delete(&self, call: &Call<AwsSpec>, _volumes_attached: bool) -> Result<Deletion> {
        in_time(async {
            let mut holding = Holding::open(&self.sessions, call, self.window).await?;
            holding.find().await?;
            if holding.rests_on_provider_id() {
                call.refuse_if_orphan()?;
            }
            holding.check_account().await?;
            holding.delete().await
        })
        .await
    }

    async fn list(&self, spec: &AwsSpec, scope: &Scope) -> Result<Vec<Listed>> {
        in_time(async {
            let region = &spec.placement.region;
            let session = self.sessions.get(scope, region).await?;
            let mut rows = Vec::new();
            for server in session.in_cluster(&scope.context.cluster_id).await? {
                let domains =
                    session.domains(server.ec2.vpc_id().filter(|_| server.is_live())).await?;
                let tag = |key| tags::value(server.ec2.tags(), key).map(String::from);
                let machine_uid = tag(tags::UID);
                let setup_complete =
                    machine_uid.is_some() && ["running", "stopped"].contains(&server.cloud_state());
                let instance = Instance { setup_complete, ..server.instance(region, &domains) };
                let machine_name = tag(tags::NAME).unwrap_or_default();
                rows.push(Listed { machine_uid, machine_name, instance });
            }
            Ok(rows)
        })
        .await
    }

    async fn capacity(&self, spec: &AwsSpec, scope: &Scope) -> Result<Resources> {
        in_time(async {
            let session = self.sessions.get(scope, &spec.placement.region).await?;
            session.resources(&spec.instance_type).await
        })
        .await
    }
}
