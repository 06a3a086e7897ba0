//! What docs/writing-a-provider.md and the changelog name, and the example and 0.1's calls leave out.

use std::time::Duration;

use actuator_api::{
    Batcher, Call, Checklist, Deletion, ErrorKind, Grant, Instance, InstanceState, Lookups,
    OptionalCall, Presence, Provider, Result, Scope, Sessions, Spec, UserDataFormat, async_trait,
    http,
};

struct Cloud<S> {
    sessions: Sessions<String, String>,
    clients: http::Clients,
    reads: Batcher<String, Vec<String>>,
    images: Lookups<String, S>,
}

impl<S: Clone + Send + Sync + 'static> Cloud<S> {
    fn new() -> Self {
        Self {
            sessions: Sessions::new(Duration::from_secs(10)),
            clients: http::Clients::default(),
            reads: Batcher::new(100),
            images: Lookups::new(Duration::from_secs(60)),
        }
    }

    async fn send(&self, scope: &Scope, url: &str) -> Result<()> {
        let client = &self.clients.get(scope.context.ca_bundle()).await?;
        let url = &http::url(&url.parse().expect("a URL"), ["servers", "a"])?;
        let sign_in = || async {
            Ok(Grant::new("token".to_owned(), Duration::from_secs(600)).with_sign_out(async {}))
        };
        let send = |token: String| async move {
            client.get(url.clone()).bearer_auth(token).send().await.map_err(http::no_answer)
        };
        self.images.forget_if(&"image".to_owned(), |_| true);
        self.sessions.with_token(&"login".to_owned(), sign_in, send).await.map(drop)
    }
}

fn user_data(scope: &Scope) -> Result<Vec<u8>> {
    let user_data = scope.user_data()?;
    if user_data.format() == UserDataFormat::Ignition && user_data.secret().is_generated() {
        return Err(user_data.unusable("this cloud takes only cloud-init's"));
    }
    let bytes = user_data.for_guest();
    user_data.require_fit(bytes.len(), 16 << 10, "the cloud")?;
    Ok(bytes)
}

#[async_trait]
impl<S: Spec + Clone + Send + Sync + 'static> Provider for Cloud<S> {
    type Spec = S;
    const NAME: &str = "cloud";
    const VERSION: &str = "2";
    const OPTIONAL_CALLS: &[OptionalCall] = &[OptionalCall::Check];

    async fn create(&self, call: &Call<S>) -> Result<Instance> {
        let task: Option<String> = call.attempt_checkpoint()?;
        call.save_attempt_checkpoint(&task)?;
        let instance = Instance::new(InstanceState::Running, "ACTIVE");
        Ok(instance.waiting("its address", Duration::from_secs(5)))
    }

    async fn exists(&self, call: &Call<S>) -> Result<Presence> {
        let name = call.machine.name.clone();
        let found = self.reads.ask(name, Duration::ZERO, |names| async { names }).await;
        let copies = found.iter().filter(|token| !call.issued_token("launch", token));
        Ok(Presence::Present(Instance::default().reporting_copies(copies)))
    }

    async fn update(&self, _: &Call<S>) -> Result<Presence> {
        Err(ErrorKind::NotAuthorised.because("a policy forbids it").with_signed_in())
    }

    async fn delete(&self, call: &Call<S>, _volumes_attached: bool) -> Result<Deletion> {
        call.refuse_if_orphan()?;
        Err(ErrorKind::InvalidSpec.because("it is locked").not_the_spec())
    }

    async fn check(&self, _: &S, scope: &Scope, checklist: &Checklist) -> Result<()> {
        let image = self.send(scope, "https://cloud.example").await;
        checklist.require("image", "it exists", image.map_err(|error| error.with_field("image")));
        checklist.probe("", "there is quota", self.send(scope, "https://cloud.example").await);
        checklist.user_data("userDataSecret", scope, || user_data(scope));
        Ok(())
    }

    async fn start_up(&self) -> Result<()> {
        Ok(())
    }

    async fn shut_down(&self) {
        self.sessions.sign_out().await;
    }
}
