//! Finding out whether the controller has the opt-in roles of `deploy/join`, and fetching the key.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use k8s_openapi::{
    ByteString,
    api::{
        authorization::v1::{
            ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
        },
        core::v1::Secret,
    },
};
use kit_plan::Why;
use kit_runtime::{Api, Failure};
use kube::api::{ObjectMeta, PostParams};
use machine_plan::join::{
    Joins, Signer,
    token::{self, Key, Terms, Token},
};

use super::{REQUEST_FAILED, requests::secrets};
use crate::cache::Cache;

/// The key's name in its Secret.
const KEY: &str = "key";

#[derive(Default)]
pub(crate) struct Rights {
    are_confirmed: AtomicBool,
    /// Lets the workers of several JoinConfigs share one check.
    checking: tokio::sync::Mutex<()>,
}

impl Rights {
    pub fn are_confirmed(&self) -> bool {
        self.are_confirmed.load(Relaxed)
    }

    /// Passes a request's outcome on. If it was forbidden, the JoinConfigs are judged anew.
    pub fn note(&self, cache: &Cache, outcome: Result<(), Failure>) -> Result<(), Failure> {
        if outcome.as_ref().is_err_and(|failure| failure.has_code(403))
            && self.are_confirmed.swap(false, Relaxed)
        {
            cache.joining.configs.wake_all_in("");
        }
        outcome
    }

    /// The key, once the controller is known to have every right that joining takes.
    pub(super) async fn key(&self, api: &Api, cache: &Cache) -> Result<Key, Why> {
        let _alone = self.checking.lock().await;
        let cached = cache.key();
        if let Some(key) = cached.filter(|_| self.are_confirmed()) {
            return Ok(key);
        }
        let key = match cached {
            Some(key) => key,
            None => cache.set_key(fetch_key(api).await?),
        };
        try_token(api, &key).await?;
        require(api, "watch", "certificatesigningrequests", "", "").await?;
        require(api, "patch", "certificatesigningrequests", "approval", "").await?;
        for signer in Signer::ALL {
            require(api, "approve", "signers", "", signer.name()).await?;
        }
        self.are_confirmed.store(true, Relaxed);
        Ok(key)
    }
}

fn not_permitted(what: impl std::fmt::Display) -> Why {
    let cure =
        "The controller lacks a right that joining needs; run `kubectl apply -k deploy/join`";
    Why::new("NotPermitted", format!("{cure}: {what}"))
}

fn refused(failure: Failure) -> Why {
    match failure.has_code(403) {
        true => not_permitted(failure),
        false => {
            Why::new(REQUEST_FAILED, format!("Cannot check the controller's rights: {failure}"))
        }
    }
}

/// Makes the key if there is none. Of two leaders that do so at once, one fails and reads it later.
async fn fetch_key(api: &Api) -> Result<Key, Why> {
    let secrets = secrets(api);
    let secret = match api.send(secrets.get_opt(token::KEY_SECRET)).await.map_err(refused)? {
        Some(secret) => secret,
        None => {
            api.send(secrets.create(&PostParams::default(), &new_key()?)).await.map_err(refused)?
        }
    };
    let bytes = secret.data.and_then(|mut data| data.remove(KEY)?.0.try_into().ok());
    bytes.map(Key).ok_or_else(|| {
        let name = format!("{}/{}", token::NAMESPACE, token::KEY_SECRET);
        Why::new("UnusableKey", format!("Secret {name} holds no key of 32 bytes; delete it"))
    })
}

fn new_key() -> Result<Secret, Why> {
    let mut bytes = vec![0; size_of::<Key>()];
    aws_lc_rs::rand::fill(&mut bytes)
        .map_err(|_| Why::new("UnusableKey", "The system gives no random numbers for a key"))?;
    Ok(Secret {
        metadata: ObjectMeta { name: Some(token::KEY_SECRET.into()), ..ObjectMeta::default() },
        data: Some([(KEY.into(), ByteString(bytes))].into()),
        immutable: Some(true),
        ..Secret::default()
    })
}

/// A dry run, which admission policies see too.
async fn try_token(api: &Api, key: &Key) -> Result<(), Why> {
    let secret = Token::derive(key, "trial").to_secret("", Terms::default());
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    api.send(secrets(api).create(&dry_run, &secret)).await.map(drop).map_err(refused)
}

async fn require(
    api: &Api,
    verb: &str,
    resource: &str,
    subresource: &str,
    name: &str,
) -> Result<(), Why> {
    let attributes = ResourceAttributes {
        group: Some("certificates.k8s.io".into()),
        verb: Some(verb.into()),
        resource: Some(resource.into()),
        subresource: Some(subresource.into()),
        name: Some(name.into()),
        ..ResourceAttributes::default()
    };
    let spec =
        SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
    let review = SelfSubjectAccessReview { spec, ..Default::default() };
    let reviews = kube::Api::all(api.client().clone());
    let answer =
        api.send(reviews.create(&PostParams::default(), &review)).await.map_err(refused)?;
    match answer.status.is_some_and(|status| status.allowed) {
        true => Ok(()),
        false => {
            Err(not_permitted(format!("it may not {verb} {resource} {subresource}{name}").trim()))
        }
    }
}
