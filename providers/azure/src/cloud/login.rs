//! Credentials, and the tokens that Microsoft Entra ID gives for them.

use std::time::Duration;

use actuator_api::{ErrorKind, Grant, Result, Secret, SecretBytes, http};
use serde_json::Value;

use super::{platform::Endpoints, text};
use crate::ids::is_segment;

const TOKEN_FILE_VARIABLE: &str = "AZURE_FEDERATED_TOKEN_FILE";

/// Where OpenShift, and Azure's own webhook, mount a pod's token.
const TOKEN_FILES: [&str; 2] = [
    "/var/run/secrets/openshift/serviceaccount/token",
    "/var/run/secrets/azure/tokens/azure-identity-token",
];

pub struct Credentials {
    pub identity: Identity,
    pub subscription: String,
    pub group: Option<String>,
    pub region: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Identity {
    tenant: String,
    client: String,
    proof: Proof,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Proof {
    Password(SecretBytes),
    TokenFile(String),
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

impl Credentials {
    /// What the Secret lacks comes from the environment.
    pub fn read(secret: Option<&Secret>) -> Result<Self> {
        let refuse = |why: String| ErrorKind::NotAuthorised.because(why);
        let optional = |key: &str, name: &str| -> Result<Option<String>> {
            match secret.filter(|s| s.data.contains_key(key)) {
                Some(secret) => {
                    let value = secret.require_text(key)?.trim();
                    Ok((!value.is_empty()).then(|| value.to_owned()))
                }
                None => Ok(variable(name)),
            }
        };
        let required = |key: &str, name: &str| match (optional(key, name)?, secret) {
            (Some(value), _) if is_segment(&value) => Ok(value),
            (Some(_), _) => Err(refuse(format!("the credentials' {key} is not an ID"))),
            (None, Some(secret)) => Err(refuse(format!("Secret {} has no {key}", secret.name))),
            (None, None) => Err(refuse(format!("there is no credentials Secret, and no {name}"))),
        };
        let subscription = required("azure_subscription_id", "AZURE_SUBSCRIPTION_ID")?;
        let tenant = required("azure_tenant_id", "AZURE_TENANT_ID")?;
        let client = required("azure_client_id", "AZURE_CLIENT_ID")?;
        let proof = match optional("azure_client_secret", "AZURE_CLIENT_SECRET")? {
            Some(password) => Proof::Password(SecretBytes::new(password)),
            None => {
                let file = optional("azure_federated_token_file", TOKEN_FILE_VARIABLE)?;
                let file = file.unwrap_or_else(|| TOKEN_FILES[0].into());
                // Or a Secret could have any file of the provider's sent to a tenant of its choice.
                if !TOKEN_FILES.contains(&&*file)
                    && variable(TOKEN_FILE_VARIABLE).as_ref() != Some(&file)
                {
                    return Err(refuse(format!(
                        "azure_federated_token_file is not a usual place for a token; to allow it, \
                         set the provider's {TOKEN_FILE_VARIABLE} to the same"
                    )));
                }
                Proof::TokenFile(file)
            }
        };
        Ok(Self {
            identity: Identity { tenant, client, proof },
            subscription,
            group: optional("azure_resourcegroup", "AZURE_RESOURCE_GROUP")?,
            region: optional("azure_region", "AZURE_REGION")?,
        })
    }
}

/// All that a token depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Login {
    pub endpoints: Endpoints,
    pub identity: Identity,
}

impl Login {
    pub async fn sign_in(&self, client: &reqwest::Client) -> Result<Grant<String>> {
        let mut form = vec![
            ("grant_type", "client_credentials"),
            ("client_id", &self.identity.client),
            ("scope", &self.endpoints.scope),
        ];
        let proof = match &self.identity.proof {
            Proof::Password(password) => {
                ("client_secret", String::from_utf8_lossy(password.expose()).into_owned())
            }
            Proof::TokenFile(path) => {
                let kind = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
                form.push(("client_assertion_type", kind));
                // Read each time: the kubelet replaces it.
                let token = tokio::fs::read_to_string(path).await.map_err(|error| {
                    let why = format!("there is no client secret, and no token in {path}: {error}");
                    ErrorKind::NotAuthorised.because(why)
                })?;
                ("client_assertion", token.trim().to_owned())
            }
        };
        form.push((proof.0, &proof.1));

        let path = [&*self.identity.tenant, "oauth2", "v2.0", "token"];
        let request = client.post(http::url(&self.endpoints.authority, path)?).form(&form);
        let reply = request.send().await.map_err(http::no_answer)?;
        let (status, delay) = (reply.status().as_u16(), http::retry_after(reply.headers()));
        let body = http::body(reply).await.unwrap_or_default();
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        if let (200, Some(token)) = (status, body["access_token"].as_str()) {
            let life = Duration::from_secs(body["expires_in"].as_u64().unwrap_or(600).min(86_400));
            return Ok(Grant::new(token.into(), life / 2));
        }

        let code = text(&body["error"]);
        let kind = match status {
            429 => ErrorKind::Throttled,
            400..500 if !["", "temporarily_unavailable"].contains(&code) => {
                ErrorKind::NotAuthorised
            }
            _ => ErrorKind::Unavailable,
        };
        // The rest is a trace ID and the time, which would make each refusal look new.
        let why = text(&body["error_description"]).split("Trace ID").next().unwrap_or_default();
        let why = if proof.1.is_empty() { why.into() } else { why.replace(&proof.1, "[redacted]") };
        let why = format!("cannot sign in (HTTP status {status}): {}", why.trim());
        let mut error = kind.because(why).with_code(code);
        error.retry_after = delay;
        Err(error)
    }
}
