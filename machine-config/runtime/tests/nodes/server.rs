//! What the server answers.

use anyhow::{Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::{Client, Method};
use serde_json::{Value, json};

use crate::rig::{NAMESPACE, Rig, example, file, files};

pub async fn user_data(rig: &Rig, pool: &str) -> Result<Vec<u8>> {
    let path = format!("/api/v1/namespaces/{NAMESPACE}/secrets/{pool}-user-data");
    let secret = rig.wait("the user data", async || rig.get(&path).await).await?;
    Ok(BASE64_STANDARD.decode(secret["data"]["userData"].as_str().unwrap_or_default())?)
}

#[tokio::test]
async fn pools_are_served_in_the_version_asked_to_those_who_have_the_token() -> Result<()> {
    let rig = Rig::start(None).await?;
    rig.cluster
        .kubectl(&[
            "-n",
            NAMESPACE,
            "create",
            "secret",
            "generic",
            "master-user-data",
            "--from-literal=userData=theirs",
        ])
        .await?;
    let (open, guarded) = (
        format!("http://127.0.0.1:{}", lab::free_port()?),
        format!("http://127.0.0.1:{}", lab::free_port()?),
    );
    let _open = rig.server(&["--listen", &open, "--url", &guarded]).await?;
    let server = rig.server(&["--listen", &guarded, "--require-token"]).await?;
    let client = Client::builder().no_proxy().build()?;
    let ask = async |method: Method, url: String, version: &str, token: &str| {
        let accept = format!("application/vnd.coreos.ignition+json;version={version}, */*;q=0.1");
        let reply = client
            .request(method, url)
            .header("Accept", accept)
            .header("Authorization", token)
            .send()
            .await?;
        anyhow::Ok((
            reply.status().as_u16(),
            reply.headers().get("content-length").cloned(),
            reply.text().await?,
        ))
    };
    let until = async |status: u16, url: String, token: &str| {
        let check = async || {
            let reply = ask(Method::GET, url.clone(), "3.1.0", token).await?;
            ensure!(reply.0 == status, "{reply:?}");
            Ok(reply)
        };
        rig.wait(&url, check).await
    };

    let infra = format!("{open}/config/infra");
    until(404, infra.clone(), "").await?;
    let mut spec = files(&[file("/etc/a", "a")]);
    spec["config"]["storage"]["luks"] = json!([{"name": "a", "device": "/dev/a"}]);
    rig.config("50-luks", "infra", spec).await?;
    rig.cluster.apply(&example("infra.yaml")?).await?;
    let (.., why) = until(406, infra.clone(), "").await?;
    assert!(why.contains("storage.luks, which cannot be said in Ignition 3.1.0"), "{why}");
    let (status, length, body) = ask(Method::GET, infra.clone(), "3.4.0", "").await?;
    let served: Value = serde_json::from_str(&body)?;
    assert_eq!(
        json!([status, served["ignition"]["version"], served["storage"]["files"][0]["path"]]),
        json!([200, "3.4.0", "/etc/a"])
    );
    assert!(body.contains("/etc/machine-config-daemon/node-annotations.json"), "{body}");
    assert_eq!(ask(Method::HEAD, infra.clone(), "3.4.0", "").await?, (200, length, String::new()));
    assert_eq!(ask(Method::POST, infra, "3.4.0", "").await?.0, 405);
    until(404, format!("{open}/config/..%2Fmachineconfigs%2F50-luks"), "").await?;

    let pointer = async || {
        let pointer: Value = serde_json::from_slice(&user_data(&rig, "worker").await?)?;
        let merge = &pointer["ignition"]["config"]["merge"][0];
        anyhow::Ok(
            [&merge["source"], &merge["httpHeaders"][0]["value"]]
                .map(|it| it.as_str().unwrap_or_default().to_owned()),
        )
    };
    let [url, token] = pointer().await?;
    until(200, url.clone(), &token).await?;
    for wrong in ["", "Bearer ", "Bearer wrong"] {
        assert_eq!(ask(Method::GET, url.clone(), "3.2.0", wrong).await?.0, 401);
    }
    until(401, format!("{guarded}/config/unknown"), "").await?;
    assert_eq!(user_data(&rig, "master").await?, b"theirs");
    assert!(!server.log().contains(&token["Bearer ".len()..]));

    rig.cluster
        .kubectl(&["-n", NAMESPACE, "delete", "secret", "machine-config-server-token"])
        .await?;
    until(401, url.clone(), &token).await?;
    rig.wait("a new token", async || {
        ensure!(
            ask(Method::GET, url.clone(), "3.2.0", &pointer().await?[1]).await?.0 == 200,
            "it is refused"
        );
        Ok(())
    })
    .await?;

    // A token of the administrator's own, as PowerShell saves it.
    let utf16: Vec<u8> = "\u{feff}own\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let secret = format!("/api/v1/namespaces/{NAMESPACE}/secrets/machine-config-server-token");
    rig.patch(&secret, json!({"data": {"token": BASE64_STANDARD.encode(utf16)}})).await?;
    until(200, url, "Bearer own").await.map(drop)
}

#[tokio::test]
async fn nodes_that_boot_at_once_are_all_served_and_the_next_gets_what_has_changed() -> Result<()> {
    let rig = Rig::start(None).await?;
    let url = format!("http://127.0.0.1:{}", lab::free_port()?);
    let _server = rig.server(&["--listen", &url]).await?;
    let client = Client::builder().no_proxy().build()?;
    let fetch = async || {
        let reply = client.get(format!("{url}/config/worker")).send().await?;
        anyhow::Ok(reply.error_for_status()?.text().await?)
    };
    let first = rig.wait("a config", fetch).await?;
    let all = futures::future::try_join_all((0..100).map(|_| fetch())).await?;
    assert!(all.iter().all(|body| *body == first));

    let secret = ["secret", "generic", "machine-config-bootstrap", "--from-literal=kubeconfig=own"];
    rig.cluster.kubectl(&[&["-n", NAMESPACE, "create"], &secret[..]].concat()).await?;
    let path = "\"/etc/kubernetes/kubeconfig\"";
    assert_eq!([first.contains(path), fetch().await?.contains(path)], [false, true]);

    let old = rig.until_updated("worker", 0, "").await?;
    rig.config("50-file", "worker", files(&[file("/etc/a", "a")])).await?;
    rig.until_updated("worker", 0, &old).await?;
    assert!(fetch().await?.contains("\"/etc/a\""));
    Ok(())
}
