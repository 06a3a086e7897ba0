//! What `deploy/join` keeps the controller's account, and its tokens, from doing.

use super::site::{CLIENT, SERVING, Site, node_user};
use crate::rig::*;

fn token(id: &str, data: Value) -> Value {
    let own = json!({"expiration": "2100-01-01T00:00:00Z", "auth-extra-groups": "system:bootstrappers:millwright"});
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"namespace": "kube-system", "name": format!("bootstrap-token-{id}")},
        "type": "bootstrap.kubernetes.io/token",
        "stringData": with(own, data),
    })
}

#[track_caller]
fn assert_refused(outcome: Result<String>, why: &str) {
    assert_says(&format!("{:#}", outcome.expect_err(why)), &[why]);
}

#[tokio::test]
async fn the_controller_can_touch_nothing_in_kube_system_but_its_own_tokens() -> Result<()> {
    let site = Site::ready(json!({})).await?;
    let kubeadms = token(
        "kubead",
        json!({"auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token"}),
    );
    site.rig.create(Tokens, &kubeadms).await?;
    let write = async |verb: &str, secret: &Value| {
        site.as_controller(&[verb, "--dry-run=server", &site.file(secret)?]).await
    };
    let wide = token(
        "widest",
        json!({"auth-extra-groups": "system:bootstrappers:millwright,system:bootstrappers:x"}),
    );
    site.rig
        .until("the policy to be in force", async || holds!(write("create", &wide).await.is_err()))
        .await;

    const POLICY: &str = "may write only bootstrap tokens";
    write("create", &token("honest", json!({}))).await?;
    let account = json!({
        "type": "kubernetes.io/service-account-token",
        "metadata": {"annotations": {"kubernetes.io/service-account.name": "default"}},
    });
    for secret in [
        wide,
        token("always", json!({"expiration": ""})),
        with(token("others", json!({})), account),
    ] {
        assert_refused(write("create", &secret).await, POLICY);
    }
    const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";
    let foreign = format!("--raw={SECRETS}/bootstrap-token-kubead");
    let overwrite = site.file(&token("kubead", json!({})))?;
    assert_refused(
        site.as_controller(&["replace", "--validate=false", &foreign, &overwrite]).await,
        POLICY,
    );
    assert_refused(site.as_controller(&["delete", &foreign]).await, POLICY);
    assert_refused(
        site.as_controller(&["delete", &format!("--raw={SECRETS}/millwright-join-key")]).await,
        POLICY,
    );
    for verb in ["get", "list", "watch", "patch"] {
        let may = site
            .as_controller(&["auth", "can-i", verb, "secrets", "--namespace=kube-system"])
            .await;
        assert!(may.is_err(), "it may {verb} Secrets");
    }
    Ok(())
}

#[tokio::test]
async fn only_the_controller_approves_its_tokens_requests_and_it_approves_no_others() -> Result<()>
{
    let site = Site::ready(json!({})).await?;
    let bearer = [format!("--token={}", site.boot("m").await?)];
    site.ask(&bearer, "from-token", CLIENT, "victim", &[]).await?;
    site.ask(&bearer, "serving-from-token", SERVING, "m", &["m"]).await?;
    site.ask(&node_user("n"), "from-node", CLIENT, "victim", &[]).await?;
    site.ask(&node_user("n"), "serving", SERVING, "n", &["n"]).await?;
    site.ask(
        &node_user("n"),
        "admin",
        ("kubernetes.io/kube-apiserver-client", "client auth"),
        "n",
        &[],
    )
    .await?;

    // kubectl would first read the subresource, which the controller may not.
    let settle = async |request: &str, type_: &str| {
        let path = format!("/apis/certificates.k8s.io/v1/certificatesigningrequests/{request}");
        let patch = json!({"status": {"conditions": [{"type": type_, "status": "True"}]}});
        let request = http::Request::patch(path + "/approval?dryRun=All")
            .header("Content-Type", "application/merge-patch+json")
            .header(
                "Impersonate-User",
                format!("system:serviceaccount:{NAMESPACE}:millwright-controller"),
            )
            .body(patch.to_string().into_bytes())?;
        Ok(site.rig.cluster.client().request_text(request).await?)
    };
    site.rig
        .until("the policy to be in force", async || {
            holds!(settle("from-node", "Approved").await.is_err())
        })
        .await;
    settle("serving", "Approved").await?;
    assert_refused(settle("from-node", "Approved").await, "may approve only its own tokens'");
    assert_refused(
        settle("serving-from-token", "Approved").await,
        "may approve only its own tokens'",
    );
    assert_refused(settle("serving", "Denied").await, "may deny no request");
    assert_refused(settle("admin", "Approved").await, "not permitted to approve");

    // As where every bootstrap token's requests are approved unseen.
    let manager = ["--as=system:serviceaccount:kube-system:certificate-controller".to_owned()];
    site.kubectl_as(&manager, &["certificate", "approve", "from-node"]).await?;
    let approval = site.kubectl_as(&manager, &["certificate", "approve", "from-token"]).await;
    assert_refused(approval, "checked against their Machines");
    assert_refused(
        site.kubectl_as(&bearer, &["get", "secrets", "--namespace=kube-system"]).await,
        "forbidden",
    );
    Ok(())
}
