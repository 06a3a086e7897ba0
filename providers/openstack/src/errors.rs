//! The services' replies, and what the controller should make of those that are errors.

use actuator_api::{Error, ErrorKind, Result, http};
use reqwest::{Method, RequestBuilder, header::HeaderMap};
use serde_json::Value;

use crate::resources::Fault;

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// Null unless it is JSON.
    pub body: Value,
}

pub async fn exchange(request: RequestBuilder) -> Result<Reply> {
    let response = request.header("accept", "application/json").send().await;
    let response = response.map_err(http::no_answer)?;
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    let bytes = http::body(response).await?;
    Ok(Reply { status, headers, body: serde_json::from_slice(&bytes).unwrap_or_default() })
}

fn mentions(message: &str, words: &[&str]) -> bool {
    let message = message.to_lowercase();
    words.iter().any(|word| message.contains(word))
}

impl Reply {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// The code and message. All the services wrap them in one key, and Neutron adds a type.
    fn complaint(&self) -> Option<(&str, &str)> {
        self.body.as_object()?.iter().find_map(|(key, inner)| {
            let code = inner["type"].as_str().or(inner["title"].as_str()).unwrap_or(key);
            Some((code, inner["message"].as_str()?))
        })
    }

    /// Whether the service itself, and not a proxy before it, says that there is no such thing.
    pub fn is_not_found(&self) -> bool {
        self.status == 404 && self.complaint().is_some_and(|(code, _)| code.ends_with("NotFound"))
    }

    pub fn error(&self) -> Error {
        let status = format!("HTTP{}", self.status);
        let (code, message) = self.complaint().unwrap_or((&status, "the cloud gave no reason"));
        let delay = http::retry_after(&self.headers).filter(|delay| !delay.is_zero());
        // Nova's 403 is for a quota as much as for a missing right.
        let over_quota = ["quota", "maximum number of", "over a limit"];
        let kind = match self.status {
            401 => ErrorKind::NotAuthorised,
            403 | 409 | 413 if code == "OverQuota" || mentions(message, &over_quota) => {
                ErrorKind::Quota
            }
            413 if delay.is_some() => ErrorKind::Throttled,
            429 => ErrorKind::Throttled,
            403 => ErrorKind::NotAuthorised,
            409 if code.starts_with("IpAddressGenerationFailure") => ErrorKind::NoCapacity,
            409 | 412 => ErrorKind::Conflict,
            _ => ErrorKind::Unavailable,
        };
        let mut error = kind.because(message.trim()).with_code(code);
        if self.status == 403 && kind == ErrorKind::NotAuthorised {
            error = error.with_signed_in();
        }
        delay.into_iter().fold(error, Error::with_retry_after)
    }

    /// The same, for a request to make something out of the spec.
    pub fn error_of_create(&self) -> Error {
        let mut error = self.error();
        let is_refusal = self.status == 400 && self.complaint().is_some();
        // Nova has one code for all it refuses, so the words decide.
        let passes = ["is not active", "port id", "invalid volume", "failed to get volume"];
        if is_refusal && mentions(&error.message, &["availability zone is not available"]) {
            // Nova says so of a zone whose hosts are all down, too.
            error.kind = ErrorKind::NoCapacity;
        } else if is_refusal && mentions(&error.message, &["attribute user_data"]) {
            error.message = "Nova refuses the user data".into();
        } else if (is_refusal || self.is_not_found())
            && !mentions(&error.message, &passes)
            && error.code != "PortNotFound"
        {
            error.kind = ErrorKind::InvalidSpec;
        }
        error
    }
}

/// The attributes of a port that Neutron's default policy keeps for the owner of its network, each with
/// what sets it.
pub const OWNER_ONLY: [(&str, &str); 4] = [
    ("allowed_address_pairs", "allowedAddressPairs, or the cluster's API and ingress addresses"),
    ("mac_address", "macAddress"),
    ("port_security_enabled", "portSecurity"),
    ("ip_address", "an ipAddress in fixedIPs"),
];

/// Adds to the refusal of a request, which names the policy's rule, what that request is needed for.
pub fn forbidden(mut error: Error, method: &Method, collection: &str) -> Error {
    let attribute = [("binding:profile", "a port's profile")]
        .iter()
        .chain(&OWNER_ONLY)
        .find(|(name, _)| error.message.contains(name));
    let feature = match (collection, attribute) {
        ("ports", Some((_, feature))) => feature,
        ("servers" | "flavors" | "images" | "ports", _) => "every Machine",
        ("networks" | "subnets", _) => "networks",
        ("security-groups", _) => "securityGroups",
        ("os-server-groups", _) => "serverGroupName or serverGroupID",
        ("trunks", _) => "trunk",
        ("floatingips", _) => "floatingIP, and every deletion",
        ("volumes", _) => "volumes, and every deletion",
        _ => "the check alone",
    };
    error.message += &format!(" ({method} {collection} is needed for {feature})");
    error
}

/// Why a server is in ERROR.
pub fn cause(fault: Option<&Fault>, has_run: bool) -> Error {
    let Some(Fault { code, message }) = fault else {
        return ErrorKind::Unavailable.because("Nova gives no fault").with_code("ERROR");
    };
    let full =
        ["no valid host", "exhausted all hosts", "maximum number of retries", "insufficient"];
    let kind = if mentions(message, &full) {
        ErrorKind::NoCapacity
    } else if mentions(message, &["quota"]) {
        ErrorKind::Quota
    } else if !has_run && mentions(message, &["is too small for requested image"]) {
        ErrorKind::InvalidSpec
    } else {
        ErrorKind::Unavailable
    };
    kind.because(message.trim()).with_code(code.to_string())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn reply(status: u16, body: Value) -> Reply {
        Reply { status, headers: HeaderMap::new(), body }
    }

    #[test]
    fn only_a_refusal_that_will_last_blames_the_spec() {
        use ErrorKind::*;
        for (status, code, message, kind) in [
            (400, "badRequest", "Invalid key_name provided.", InvalidSpec),
            (404, "NetworkNotFound", "Network n could not be found.", InvalidSpec),
            (400, "badRequest", "Image i is not active.", Unavailable),
            (400, "badRequest", "Port id p could not be found.", Unavailable),
            (404, "PortNotFound", "Port p could not be found.", Unavailable),
            (400, "badRequest", "The requested availability zone is not available", NoCapacity),
            (409, "IpAddressGenerationFailure", "No more IP addresses available", NoCapacity),
            (409, "OverQuota", "Quota exceeded for resources: ['port'].", Quota),
            (403, "forbidden", "Quota exceeded for cores: Requested 2", Quota),
            (413, "overLimit", "Maximum number of volumes allowed (1) exceeded for quota", Quota),
            (403, "PolicyNotAuthorized", "rule:create_port is disallowed by policy", NotAuthorised),
            (409, "conflictingRequest", "Port p is still in use.", Conflict),
            (429, "slow", "down", Throttled),
            (500, "computeFault", "Unexpected API Error.", Unavailable),
        ] {
            let error = reply(status, json!({code: {"message": message}})).error_of_create();
            assert!(!error.is_failed_sign_in());
            assert_eq!((error.kind, &*error.code, &*error.message), (kind, code, message));
        }
    }

    #[test]
    fn a_proxys_page_is_neither_absence_nor_a_verdict_on_the_spec() {
        for status in [400, 404] {
            let page = reply(status, Value::Null);
            assert!(!page.is_not_found());
            assert_eq!(page.error_of_create().kind, ErrorKind::Unavailable);
        }
    }
}
