//! The objects that a setup calls for.

mod controller;
mod guard;
pub(crate) mod kinds;
mod machine_config;
mod ownership;
mod pods;
mod provider;
mod termination;

use std::fmt;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use self::kinds::Kind;
pub(crate) use self::ownership::{MANAGER, OURS, is_ours, is_unmanaged};
use crate::{
    pki::{Pki, Role},
    setup::Setup,
};

/// The name of both webhook configurations, of the admission policy and its binding, and of the ClusterOperator.
pub(crate) const MACHINE_API: &str = "machine-api";

/// The label that tells one component's pods from another's.
pub(crate) const COMPONENT: &str = "app.kubernetes.io/name";

const CONFORMANCE: &str = "millwright-conformance";

/// Which object, within the operator's namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Id {
    pub kind: Kind,
    pub name: String,
}

impl Id {
    pub fn new(kind: Kind, name: &str) -> Self {
        Self { kind, name: name.into() }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name, self.name)
    }
}

/// An object as it should be. It may hold keys, so it cannot be printed.
#[derive(Clone, PartialEq)]
pub(crate) struct Object {
    pub id: Id,
    labels: Value,
    /// All but its type, metadata and status.
    content: Value,
}

impl Object {
    pub fn new(kind: Kind, name: &str, content: Value) -> Self {
        Self { id: Id::new(kind, name), labels: json!({OURS.0: OURS.1}), content }
    }

    fn of(mut self, component: &str) -> Self {
        self.labels[COMPONENT] = component.into();
        self
    }
}

pub(crate) fn encode(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

/// The bytes under one key of a ConfigMap or Secret.
pub(crate) fn entry(kind: Kind, object: &Value, key: &str) -> Option<Vec<u8>> {
    let decode = |map: &str| BASE64_STANDARD.decode(object[map][key].as_str()?).ok();
    if kind == kinds::SECRET {
        return decode("data");
    }
    object["data"][key].as_str().map(Into::into).or_else(|| decode("binaryData"))
}

/// Who has a certificate, and whom that one trusts.
struct Identity {
    secret: String,
    role: Role,
    name: String,
    trusts: &'static [Role],
}

fn identities(setup: &Setup, namespace: &str) -> Vec<Identity> {
    let config_server = setup.machine_config.iter().map(|it| Identity {
        secret: tls_secret(machine_config::SERVER),
        role: Role::Server,
        name: it.host.clone().unwrap_or(machine_config::SERVER.into()),
        trusts: &[Role::Server],
    });
    if setup.providers.is_empty() {
        return config_server.collect();
    }
    let client = |name: &str, role| Identity {
        secret: tls_secret(name),
        role,
        name: name.into(),
        trusts: &[Role::Server],
    };
    let server = |holder: &str, service: &str, trusts| Identity {
        secret: tls_secret(holder),
        role: Role::Server,
        name: host(service, namespace),
        trusts,
    };
    let mut all = vec![
        client(controller::SERVICE, Role::Controller),
        server(controller::WEBHOOK, controller::SERVICE, &[Role::Server]),
    ];
    all.extend(setup.conformance.then(|| client(CONFORMANCE, Role::Conformance)));
    let names = setup.providers.iter().map(provider::name);
    all.extend(names.map(|name| server(&name, &name, &[Role::Controller, Role::Conformance])));
    all.extend(config_server);
    all
}

/// The certificates that [`all`] needs.
pub(crate) fn certificates(setup: &Setup, namespace: &str) -> Vec<(Role, String)> {
    identities(setup, namespace).into_iter().map(|it| (it.role, it.name)).collect()
}

/// Everything that should exist, each after what it needs.
pub(crate) fn all(setup: &Setup, pki: &Pki, namespace: &str) -> Vec<Object> {
    let secret = |identity: Identity| {
        let pair = pki.pair(identity.role, &identity.name)?;
        let data = json!({
            "ca.crt": encode(&pki.bundle(identity.trusts)),
            "tls.crt": encode(&pair.certificate),
            "tls.key": encode(&pair.key),
        });
        let content = json!({"type": "kubernetes.io/tls", "data": data});
        Some(Object::new(kinds::SECRET, &identity.secret, content))
    };
    let mut all: Vec<_> = identities(setup, namespace).into_iter().filter_map(secret).collect();
    for provider in &setup.providers {
        all.extend(provider::objects(provider, setup));
        if setup.termination_handler.as_ref() == Some(&provider.name) {
            all.extend(termination::objects(&provider.image));
        }
    }
    if !setup.providers.is_empty() {
        all.extend(guard::objects(namespace));
        all.extend(controller::objects(setup, &pki.bundle(&[Role::Server]), namespace));
    }
    all.extend(setup.machine_config.iter().flat_map(|it| machine_config::objects(it, namespace)));
    all
}

fn tls_secret(holder: &str) -> String {
    format!("{holder}-tls")
}

fn host(service: &str, namespace: &str) -> String {
    format!("{service}.{namespace}.svc")
}
