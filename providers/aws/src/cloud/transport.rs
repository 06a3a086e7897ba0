//! Carries the SDKs' requests over the HTTP client that all providers share, with its CA bundle,
//! proxy and deadlines. The SDK's own client panics on a bad certificate.

use actuator_api::http;
use aws_smithy_runtime_api::client::{
    http::{
        HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
    },
    orchestrator::{HttpRequest, HttpResponse},
    result::ConnectorError,
};
use aws_smithy_types::body::SdkBody;

type AnyError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone, Debug)]
struct Transport(reqwest::Client);

pub fn new(client: reqwest::Client) -> SharedHttpClient {
    let connector = SharedHttpConnector::new(Transport(client));
    http_client_fn(move |_, _| connector.clone())
}

impl Transport {
    /// These APIs all post a form, and say all that matters in the reply's status and body.
    async fn post(self, request: HttpRequest) -> Result<HttpResponse, AnyError> {
        let body = request.body().bytes().unwrap_or_default().to_vec();
        let mut post = self.0.post(request.uri()).body(body);
        for (name, value) in request.headers() {
            post = post.header(name, value);
        }
        let reply = post.send().await.map_err(http::no_answer)?;
        let status = reply.status().as_u16().try_into()?;
        let body = http::body(reply).await?;
        Ok(HttpResponse::new(status, SdkBody::from(body)))
    }
}

impl HttpConnector for Transport {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let reply = self.clone().post(request);
        HttpConnectorFuture::new(async { reply.await.map_err(ConnectorError::io) })
    }
}
