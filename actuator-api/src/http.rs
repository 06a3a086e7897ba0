//! An HTTP client for a cloud's API.

use std::time::Duration;

use reqwest::{
    Certificate, Client, ClientBuilder, Response, Url, header::HeaderMap, redirect::Policy,
};

pub use crate::deadline::in_time;
use crate::{Context, Error, ErrorKind, Lookups, Result, endpoint::root_cause, text};

/// Short enough that a call can still answer, with its checkpoint, within the controller's deadline.
const REQUEST_DEADLINE: Duration = Duration::from_secs(15);

/// Some clouds list every instance in one reply.
const LARGEST_REPLY: usize = 128 << 20;

/// A client that trusts the system's certificates and the context's CA bundle, honours `HTTPS_PROXY`
/// and `NO_PROXY`, and neither retries nor follows a redirect. Making one is slow: see [`Clients`].
pub fn client(context: &Context) -> Result<Client> {
    client_with(context, |builder| builder)
}

/// The same, with settings of the cloud's own, such as a CA from its credentials.
pub fn client_with(
    context: &Context,
    adjust: impl FnOnce(ClientBuilder) -> ClientBuilder,
) -> Result<Client> {
    build(context.ca_bundle(), adjust)
}

fn build(ca_bundle: &str, adjust: impl FnOnce(ClientBuilder) -> ClientBuilder) -> Result<Client> {
    let unusable = |error: reqwest::Error| {
        let why = root_cause(&error);
        ErrorKind::Unavailable.because(format!("the cluster's CA bundle is unusable: {why}"))
    };
    let pem = text::decode_pem(ca_bundle.as_bytes());
    let bundle = Certificate::from_pem_bundle(pem.as_bytes()).map_err(unusable)?;
    let builder = Client::builder()
        .user_agent(concat!("millwright/", env!("CARGO_PKG_VERSION")))
        .tls_certs_merge(bundle)
        .redirect(Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(Duration::from_secs(5))
        .timeout(REQUEST_DEADLINE);
    adjust(builder).build().map_err(unusable)
}

/// Keeps one [`client`] for each CA bundle.
pub struct Clients(Lookups<String, Client>);

impl Default for Clients {
    fn default() -> Self {
        Self(Lookups::new(Duration::from_secs(3600)))
    }
}

impl Clients {
    /// The client that trusts these PEM certificates, which are usually [`Context::ca_bundle`].
    pub async fn get(&self, ca_bundle: &str) -> Result<Client> {
        self.0.get(ca_bundle.into(), async { build(ca_bundle, |builder| builder) }).await
    }
}

/// The URL of a path below `base`. Each segment stays one segment, whatever it holds. An empty one
/// is refused, since it would turn a request about one resource into one about its whole collection.
pub fn url(base: &Url, segments: impl IntoIterator<Item: AsRef<str>>) -> Result<Url> {
    let mut url = base.clone();
    for segment in segments {
        // URLs ignore tabs and line ends, so these could hide a `..`.
        if segment.as_ref().chars().all(|c| c == '.' || c.is_ascii_control()) {
            return Err(ErrorKind::Unavailable.because("a request's path lacks a name or ID"));
        }
        let not_http = |()| ErrorKind::Unavailable.because("the endpoint is not an HTTP URL");
        url.path_segments_mut().map_err(not_http)?.pop_if_empty().push(segment.as_ref());
    }
    Ok(url)
}

/// A reply's body, of at most 128 MiB. A Secret may name any server as the cloud's endpoint.
pub async fn body(reply: Response) -> Result<Vec<u8>> {
    body_within(reply, LARGEST_REPLY).await
}

/// The same as text, with U+FFFD for whatever is not UTF-8.
pub async fn body_text(reply: Response) -> Result<String> {
    let text = String::from_utf8(body(reply).await?);
    Ok(text.unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}

async fn body_within(mut reply: Response, limit: usize) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = reply.chunk().await.map_err(no_answer)? {
        if body.len() + chunk.len() > limit {
            let host = reply.url().host_str().unwrap_or("the cloud");
            let why = format!("the reply from {host} is larger than {} MiB", limit >> 20);
            return Err(ErrorKind::Unavailable.because(why));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// The error for a request that got no answer. It names the host, and never the path or query.
pub fn no_answer(error: reqwest::Error) -> Error {
    let host = error.url().and_then(|url| url.host_str()).unwrap_or("the cloud").to_owned();
    let why = root_cause(&error.without_url());
    ErrorKind::Unavailable.because(format!("no answer from {host}: {why}"))
}

/// The delay in a `Retry-After` header, if it gives seconds.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    headers.get("retry-after")?.to_str().ok()?.trim().parse().ok().map(Duration::from_secs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_reply_is_read_up_to_the_limit() {
        let reply = |size| Response::from(tonic::codegen::http::Response::new(vec![7u8; size]));
        assert_eq!(body_within(reply(1 << 20), 1 << 20).await.unwrap(), vec![7; 1 << 20]);
        let error = body_within(reply((1 << 20) + 1), 1 << 20).await.unwrap_err();
        assert!(error.message.ends_with("is larger than 1 MiB"), "{error}");
    }

    #[test]
    fn a_segment_stays_one_segment() {
        let base = "https://host.example/v1/".parse().unwrap();
        let built = url(&base, ["a/../b?c#d", "%2e%2e"]).unwrap();
        assert_eq!(built.as_str(), "https://host.example/v1/a%2F..%2Fb%3Fc%23d/%252e%252e");
        for segment in ["", ".", "..", ".\n.", "\t"] {
            assert!(url(&base, ["a", segment]).is_err(), "{segment:?}");
        }
    }
}
