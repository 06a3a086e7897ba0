//! Clients for one identity in one region, with what they have looked up.

mod balancers;
mod catalogue;
mod hosts;
mod instances;
mod transport;

use std::{sync::Arc, time::Duration};

use actuator_api::{Batcher, ErrorKind, Lookups, Resources, Result, Scope, http};
use aws_config::{BehaviorVersion, Region, SdkConfig, retry::RetryConfig};
use aws_sdk_ec2::config::{
    Credentials, IdentityCache, SharedCredentialsProvider, StalledStreamProtectionConfig,
};
use aws_sdk_elasticloadbalancing as elb;
use aws_sdk_elasticloadbalancingv2 as elbv2;
use aws_sdk_sts as sts;
use url::Url;

pub use self::instances::By;
use crate::{
    credentials::{Identity, Proof, read_token},
    errors::{from_sdk, from_sts},
    flags::Flags,
    platform::Platform,
    report::Server,
    spec::{Reference, is_host_label},
};

/// Well within the hour for which STS grants a role.
const SESSION_KEPT: Duration = Duration::from_secs(30 * 60);
/// Long enough for a scale-up, and short enough that a changed network is soon noticed.
const ANSWER_KEPT: Duration = Duration::from_secs(60);
/// EC2 takes this many values in a filter.
const MOST_FILTER_VALUES: usize = 200;

/// All that a session depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    identity: Identity,
    region: String,
    ca_bundle: String,
    ec2_url: Option<String>,
    elb_url: Option<String>,
    elbv2_url: Option<String>,
    sts_url: Option<String>,
}

/// All that outlives a call.
pub struct Aws {
    pub flags: Flags,
    clients: http::Clients,
    sessions: Lookups<Key, Arc<Session>>,
}

pub struct Session {
    ec2: aws_sdk_ec2::Client,
    elb: elb::Client,
    elbv2: elbv2::Client,
    sts: sts::Client,
    account: Lookups<(), String>,
    /// ID and root device.
    images: Lookups<Reference, (String, String)>,
    /// ID and zone, by reference and wanted zone.
    subnets: Lookups<(Reference, String), (String, String)>,
    groups: Lookups<Vec<Reference>, Vec<String>>,
    wavelength: Lookups<String, bool>,
    domains: Lookups<String, Vec<String>>,
    types: Lookups<String, Resources>,
    target_groups: Lookups<String, Vec<elbv2::types::TargetGroup>>,
    /// One for each kind of [`By`].
    searches: [Batcher<String, Result<Vec<Server>>>; 4],
}

/// The four SDKs' builders are alike, but share no trait.
macro_rules! client {
    ($sdk:ident, $shared:expr, $url:expr) => {{
        let mut config = $sdk::config::Builder::from($shared);
        config.set_endpoint_url($url.clone());
        $sdk::Client::from_conf(config.build())
    }};
}

impl Aws {
    pub fn new(flags: Flags) -> Self {
        Self { flags, clients: http::Clients::default(), sessions: Lookups::new(SESSION_KEPT) }
    }

    pub async fn session(&self, scope: &Scope, region: &str) -> Result<Arc<Session>> {
        let platform = Platform::of(&scope.context)?;
        if !is_host_label(region) {
            return Err(ErrorKind::Unavailable.because(format!("{region:?} is no region's name")));
        }
        let url = |own: &Option<Url>, service| {
            let flag = own.as_ref().or(self.flags.endpoint_url.as_ref());
            flag.map(Url::to_string).or_else(|| platform.endpoint(service))
        };
        let key = Key {
            identity: Identity::of(scope)?,
            region: region.into(),
            ca_bundle: scope.context.ca_bundle().into(),
            ec2_url: url(&self.flags.ec2_url, "ec2"),
            elb_url: url(&self.flags.elb_url, "elasticloadbalancing"),
            elbv2_url: url(&self.flags.elbv2_url, "elasticloadbalancing"),
            sts_url: url(&self.flags.sts_url, "sts"),
        };
        self.sessions.get(key.clone(), Box::pin(self.open(key))).await
    }

    async fn open(&self, key: Key) -> Result<Arc<Session>> {
        // Built by hand, since the SDK's loader may end at the instance metadata service.
        let anonymous = SdkConfig::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new(key.region.clone()))
            .http_client(transport::new(self.clients.get(&key.ca_bundle).await?))
            .retry_config(RetryConfig::disabled())
            .identity_cache(IdentityCache::no_cache())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
            .build();
        let signed = |credentials: Credentials| {
            let provider = SharedCredentialsProvider::new(credentials);
            anonymous.to_builder().credentials_provider(provider).build()
        };
        let mut config = signed(match key.identity.proof {
            Proof::Keys { id, secret, session } => {
                Credentials::new(id, secret, session, None, "keys")
            }
            Proof::WebIdentity { role, token_file } => {
                let ask = client!(sts, &anonymous, key.sts_url)
                    .assume_role_with_web_identity()
                    .role_arn(role.arn)
                    .role_session_name(role.session_name)
                    .web_identity_token(read_token(&token_file).await?);
                granted(ask.send().await.map_err(from_sts)?.credentials)?
            }
        });
        for role in key.identity.roles {
            let ask = client!(sts, &config, key.sts_url)
                .assume_role()
                .role_arn(role.arn)
                .role_session_name(role.session_name)
                .set_external_id(role.external_id);
            config = signed(granted(ask.send().await.map_err(from_sts)?.credentials)?);
        }
        Ok(Arc::new(Session {
            ec2: client!(aws_sdk_ec2, &config, key.ec2_url),
            elb: client!(elb, &config, key.elb_url),
            elbv2: client!(elbv2, &config, key.elbv2_url),
            sts: client!(sts, &config, key.sts_url),
            account: Lookups::new(SESSION_KEPT),
            images: Lookups::new(ANSWER_KEPT),
            subnets: Lookups::new(ANSWER_KEPT),
            groups: Lookups::new(ANSWER_KEPT),
            wavelength: Lookups::new(SESSION_KEPT),
            domains: Lookups::new(ANSWER_KEPT),
            types: Lookups::new(SESSION_KEPT),
            target_groups: Lookups::new(ANSWER_KEPT),
            searches: std::array::from_fn(|_| Batcher::new(MOST_FILTER_VALUES)),
        }))
    }
}

fn granted(keys: Option<sts::types::Credentials>) -> Result<Credentials> {
    let keys = keys.ok_or_else(|| ErrorKind::Unavailable.because("STS gave no credentials"))?;
    let session = Some(keys.session_token);
    Ok(Credentials::new(keys.access_key_id, keys.secret_access_key, session, None, "sts"))
}

impl Session {
    /// The account that the credentials are for.
    pub async fn account(&self) -> Result<String> {
        let ask = async {
            let reply = self.sts.get_caller_identity().send().await.map_err(from_sdk)?;
            reply.account.ok_or_else(|| ErrorKind::Unavailable.because("STS named no account"))
        };
        self.account.get((), Box::pin(ask)).await
    }
}

/// A filter whose values stand for themselves, with no wildcards.
fn exactly<S: AsRef<str>>(name: &str, values: &[S]) -> aws_sdk_ec2::types::Filter {
    let escape =
        |value: &S| value.as_ref().replace('\\', r"\\").replace('*', r"\*").replace('?', r"\?");
    let values = values.iter().map(escape).collect();
    aws_sdk_ec2::types::Filter::builder().name(name).set_values(Some(values)).build()
}
