//! What docs/writing-a-provider.md names and the example leaves out.

use std::time::Duration;

use actuator_api::{
    Address, AddressKind, Call, Deletion, ErrorKind, Instance, Listed, Lookups, OptionalCall,
    Power, Presence, Provider, Resources, Result, Scope, Spec, async_trait, http,
    xml::{self, Element, Find},
};

struct Cloud<S> {
    images: Lookups<String, S>,
}

#[async_trait]
impl<S: Spec + Send + Sync + 'static> Provider for Cloud<S> {
    type Spec = S;
    const NAME: &str = "cloud";
    const VERSION: &str = "1";
    const OPTIONAL_CALLS: &[OptionalCall] =
        &[OptionalCall::List, OptionalCall::Capacity, OptionalCall::SetPower];
    const DOCUMENTS: &[&str] = &[actuator_api::documents::INFRASTRUCTURE];

    async fn create(&self, call: &Call<S>) -> Result<Instance> {
        let task: String = call.checkpoint()?;
        call.save_checkpoint(&task)?;
        let addresses: Vec<Address> = vec![AddressKind::Hostname.at(&call.machine.name)];
        Ok(Instance { addresses, ..Instance::default() })
    }

    async fn exists(&self, _: &Call<S>) -> Result<Presence> {
        Ok(Presence::Absent)
    }

    async fn update(&self, _: &Call<S>) -> Result<Presence> {
        Err(ErrorKind::Conflict.because("the name is taken"))
    }

    async fn delete(&self, _: &Call<S>, _volumes_attached: bool) -> Result<Deletion> {
        Ok(Deletion::InProgress(Instance::default()))
    }

    async fn list(&self, _: &S, _: &Scope) -> Result<Vec<Listed>> {
        Err(ErrorKind::InvalidSpec.because("no region"))
    }

    async fn capacity(&self, _: &S, _: &Scope) -> Result<Resources> {
        Ok(Resources::default())
    }

    async fn set_power(&self, _: &Call<S>, power: Power) -> Result<Presence> {
        Ok((power == Power::On).then(Instance::default).into())
    }

    async fn shut_down(&self) {}
}

async fn ask_the_cloud(scope: &Scope, url: &str) -> Result<String> {
    let body = Element::new("vm").attribute("id", 1).field("name", "a");
    let body = body.child(Element::new("note").text("<"));
    let request = http::client(&scope.context)?.post(url).body(body.to_string());
    let fetch = async {
        let reply = request.send().await.map_err(http::no_answer)?;
        let text = reply.text().await.map_err(http::no_answer)?;
        Ok(xml::parse(&text)?.root().text_at("vm/name").unwrap_or_default().to_owned())
    };
    let lookups = Lookups::new(Duration::from_secs(60));
    lookups.forget(&url.to_owned());
    lookups.get(url.to_owned(), fetch).await
}
