//! JoinConfigs under the shipped roles, with real bootstrap tokens. The tests play the kubelet, and
//! its impostors; `hack/nodes` has real ones.

mod roles;
mod site;

use actuator_api::ErrorKind;

use self::site::{CLIENT, SERVING, Site, joining_machine, node_user};
use crate::rig::{tap::Fault, *};

fn secret_of(token: &str) -> String {
    format!("bootstrap-token-{}", &token[..6])
}

#[tokio::test]
async fn promise_10_a_token_is_good_for_one_node_and_a_node_for_its_own_addresses() -> Result<()> {
    let site = Site::ready(json!({})).await?;
    let rig = &site.rig;
    rig.create(Nodes, &json!({"metadata": {"name": "master"}})).await?;
    let (token, other_token) = (site.boot("a").await?, site.boot("b").await?);
    let bearer = [format!("--token={token}")];

    for (name, victim) in [("for-b", "b"), ("for-master", "master")] {
        site.ask(&bearer, name, CLIENT, victim, &[]).await?;
        site.pending("a", name, &format!("for the Node {victim}, and not for a")).await;
    }
    // As large as the API server takes, and for the right name.
    let padded = "\n".repeat(900_000) + &site::pem("a", &[])?;
    site.post(&bearer, "huge", CLIENT, &padded).await?;
    site.ask(&bearer, "honest", CLIENT, "a", &[]).await?;
    site.approved("honest").await;

    // A Node of b's name that came from elsewhere.
    rig.create(Nodes, &json!({"metadata": {"name": "b"}})).await?;
    site.ask(&[format!("--token={other_token}")], "for-existing", CLIENT, "b", &[]).await?;
    site.pending("b", "for-existing", "the existing Node b has that name").await;

    let not_ready =
        json!({"type": "Ready", "status": "False", "message": "cni plugin not initialized"});
    rig.create(Nodes, &json!({"metadata": {"name": "a"}, "status": {"conditions": [not_ready]}}))
        .await?;
    assert_says(&rig.waiting("a", "NodeNotReady").await, &["cni plugin not initialized"]);
    let machine = rig.phase("a", "Running").await;
    assert_eq!(rig.get(Nodes, "a").await?["spec"]["providerID"], machine["spec"]["providerID"]);
    site.dead(&token).await;

    let (own, others) = (site.address("a").await?, site.address("b").await?);
    site.ask(&node_user("a"), "stolen", SERVING, "a", &["a", &others]).await?;
    site.pending("a", "stolen", &format!("names {others}, which the provider does not report"))
        .await;
    site.ask(&node_user("master"), "foreign", SERVING, "master", &["master"]).await?;
    for name in ["serving", "renewal"] {
        site.ask(&node_user("a"), name, SERVING, "a", &["a", &own]).await?;
        site.approved(name).await;
    }

    assert!(!rig.controller.log().contains("going on without"), "the roles lack a watch");

    // The others are neither approved nor denied.
    let mut settled = rig.list(CertificateRequests).await?;
    settled.retain(|request| !request["status"]["conditions"].is_null());
    assert_eq!(names(&settled), ["honest", "renewal", "serving"]);

    // The Node b is not the Machine's, and stays.
    rig.kubectl("delete machines --all").await?;
    assert_eq!(names(&rig.list(Nodes).await?), ["b", "master"]);
    assert_eq!(names(&rig.list(Tokens).await?), ["millwright-join-key"]);
    site.require_unspoken(&[&token, &other_token]).await
}

#[tokio::test]
async fn a_late_instance_joins_with_the_same_user_data_across_restarts() -> Result<()> {
    let mut site = Site::ready(json!({"tokenLifetime": "3s"})).await?;
    // A cloud that does not answer, and quotes the token in saying so.
    site.rig.tap.spoil(|call| {
        let echo = format!("cannot launch with {}", site::token_in(&call.request)?);
        Some(Fault::Refuse(ErrorKind::Unavailable.because(echo)))
    });
    site.rig.create(Machines, &joining_machine("late")).await?;
    assert_says(&site.rig.waiting("late", "Unavailable").await, &["cannot launch with [redacted]"]);
    let token = site.token_of("late").await;

    // With no controller the token runs out, and the controller manager would remove its Secret.
    site.rig.controller.kill();
    site.dead(&token).await;
    site.rig.delete(Tokens, &secret_of(&token)).await?;
    site.rig.tap.mend();
    site.rig.controller.restart()?;
    site.rig.phase("late", "Provisioned").await;

    site.rig.controller.restart()?;
    let bearer = [format!("--token={token}")];
    let ask = async || site.ask(&bearer, "first", CLIENT, "late", &[]).await;
    site.rig.until("the token to work again", ask).await;
    site.approved("first").await;

    // The Node joins while there is no controller to remove the token.
    site.rig.controller.kill();
    site.rig.create(Nodes, &json!({"metadata": {"name": "late"}})).await?;
    site.rig.controller.restart()?;
    site.rig.phase("late", "Running").await;
    site.rig.gone(Tokens, &secret_of(&token)).await;

    let mut creates = site.rig.tap.calls("late");
    creates.retain(|call| call.verb == "Create");
    assert!(creates.len() > 1);
    assert!(creates.iter().all(|it| it.request.scope.secrets == creates[0].request.scope.secrets));
    site.require_unspoken(&[&token]).await
}

#[tokio::test]
async fn a_join_config_says_what_it_lacks_and_its_machines_wait_for_it() -> Result<()> {
    let site = Site::start().await?;
    let rig = &site.rig;
    let lacks = async |reason| rig.explained(JoinConfigs, "boot", "Ready", reason).await;
    site.configure(json!({})).await?;
    rig.create(Machines, &joining_machine("m")).await?;
    assert_says(&lacks("NoClusterInfo").await, &["kube-public/cluster-info", "spec.endpoint"]);
    site.publish_cluster_info().await?;
    assert_says(&lacks("NotPermitted").await, &["kubectl apply -k deploy/join"]);
    rig.create(Secrets, &secret("boot", "userData", r#"{"ignition": {"version": "3.2.0"}}"#))
        .await?;
    assert_says(&lacks("UnusableUserData").await, &["Secret boot", "spec.format"]);
    site.grant().await?;
    rig.until("the Machine to say so too", async || {
        holds!(rig.waiting("m", "JoinConfigUnusable").await.contains("spec.format"))
    })
    .await;
    assert_eq!(rig.tap.verbs("m"), [""; 0]);

    let own = "#cloud-config\nruncmd: [mine]\n";
    rig.patch(
        Secrets,
        "boot",
        json!({"stringData": {"userData": own, "disableTemplating": "true"}}),
    )
    .await?;
    let token = site.token_of("m").await;
    let sent = rig.tap.calls("m").remove(0).request.scope.secrets.remove(0);
    assert_says(sent.require_text("userData")?, &[own, "kubeadm join", &token]);
    assert_eq!(sent.require_text("disableTemplating")?, "true");
    rig.kubectl("wait joinconfig boot --for=condition=Ready --timeout=5m").await?;
    let table = rig.kubectl("get joinconfigs").await?;
    assert_says(&table, &["True", rig.cluster.server_url().trim_start_matches("https://")]);

    // The token goes when the deletion begins, however long that takes.
    rig.phase("m", "Provisioned").await;
    rig.patch(
        Machines,
        "m",
        json!({"spec": {"lifecycleHooks": {"preDrain": [{"name": "Hold", "owner": "test"}]}}}),
    )
    .await?;
    rig.delete(Machines, "m").await?;
    site.dead(&token).await;

    // Once the roles are taken away, the next Machine finds out, and gets no instance.
    rig.cluster.kubectl(&["delete", "--kustomize", &site::deploy("join")]).await?;
    site.until_forbidden().await;
    rig.create(Machines, &joining_machine("next")).await?;
    lacks("NotPermitted").await;
    assert_eq!(rig.tap.verbs("next"), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_machine_that_is_removed_by_force_leaves_no_token() -> Result<()> {
    let mut site = Site::ready(json!({})).await?;
    let token = site.boot("m").await?;
    // Frozen, the controller cannot put the finalizer back.
    site.rig.controller.signal(lab::Signal::SIGSTOP)?;
    site.rig.patch(Machines, "m", json!({"metadata": {"finalizers": null}})).await?;
    site.rig.delete(Machines, "m").await?;
    site.rig.controller.signal(lab::Signal::SIGCONT)?;
    site.rig.gone(Tokens, &secret_of(&token)).await;
    Ok(())
}

#[tokio::test]
async fn where_another_program_approves_the_pending_request_is_named() -> Result<()> {
    let site = Site::start().await?;
    site.rig.create(Machines, &machine("m")).await?;
    assert_says(&site.rig.waiting("m", "NodeNotJoined").await, &["no certificate request"]);
    let bootstrapper = ["--as=node-bootstrapper", "--as-group=system:nodes"].map(String::from);
    site.ask(&bootstrapper, "csr-x7", CLIENT, "m", &[]).await?;
    site.pending("m", "csr-x7", "another program or a person must approve it").await;
    site.rig.kubectl("certificate approve csr-x7").await?;
    assert_says(&site.rig.waiting("m", "NodeNotJoined").await, &["csr-x7 is approved"]);
    Ok(())
}

#[tokio::test]
async fn a_controller_whose_roles_know_nothing_of_joining_still_serves() -> Result<()> {
    let mut site = Site::start().await?;
    site.rig.controller.kill();
    for kind in ["role", "clusterrole"] {
        let role = site.rig.kubectl(&format!("get {kind} millwright-controller -o json")).await?;
        let older = ["joinconfigs", "certificatesigningrequests", "cluster-info"]
            .iter()
            .fold(role, |role, word| role.replace(&format!("\"{word}\""), "\"nothing\""));
        site.rig.cluster.apply(&older).await?;
    }
    let lists = async || site.as_controller(&["auth", "can-i", "list", "csr"]).await;
    site.rig.until("the role to shrink", async || holds!(lists().await.is_err())).await;
    site.rig.controller.restart()?;
    site.rig.create(Machines, &machine("m")).await?;
    site.rig.phase("m", "Provisioned").await;
    assert_says(&site.rig.controller.log(), &["going on without certificate requests"]);
    Ok(())
}
