//! Each platform, with OpenShift's resources and without them, and other people's images.json.

use std::{collections::BTreeSet, fs, path::Path};

use actuator_api::manifest;
use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::rig::{CONTROLLERS, NAMESPACE, OURS, Rig, deployment, image, pod, text};

const INFRASTRUCTURE: &str = "config.openshift.io/v1/Infrastructure/cluster";
const CLUSTER_OPERATOR: &str = "config.openshift.io/v1/ClusterOperator/machine-api";
const HANDLER: &str = "machine-api-termination-handler";

/// As their keys spell them. OpenShift's resource has no type for the last.
const PLATFORMS: [&str; 9] =
    ["AWS", "Azure", "GCP", "OpenStack", "VSphere", "Ovirt", "Libvirt", "BareMetal", "Kubemark"];

#[tokio::test]
async fn on_openshifts_resources() -> Result<()> {
    let Some(corpus) = lab::corpus() else { return Ok(()) };
    let crds = ["crds/config", "crds/machine-api/machinehealthchecks.yaml"];
    let mut rig = Rig::start(&crds.map(|path| corpus.join(path))).await?;
    let file = rig.cluster.dir().join("images.json");
    fs::copy(lab::repo_root().join("deploy/images.yaml"), &file)?;
    rig.set_platform("kubemark").await?;
    let flags = [&format!("--images-json={}", file.display()), "--release-version=4.99.0"];
    rig.run(&flags).await?;

    the_version_is_reported_only_once_it_runs(&rig).await?;
    for platform in PLATFORMS {
        set_platform(&rig, platform).await?;
        it_gets_its_objects_and_no_others(&rig, platform, &file).await?;
    }
    let mut files = 0;
    for entry in fs::read_dir(corpus.join("images"))? {
        // A copy would be read-only if the corpus is.
        fs::write(&file, fs::read(entry?.path())?)?;
        files += 1;
        for platform in PLATFORMS {
            each_runs_its_image_or_names_the_missing_key(&rig, platform, &file).await?;
        }
    }
    assert!(files >= 3);
    providers_get_the_proxy(&rig).await?;

    set_platform(&rig, "None").await?;
    rig.until_says(&["Available=True", "nothing is deployed"]).await?;
    assert_eq!(deployed(&rig).await?, BTreeSet::from(["Secret/millwright-ca".into()]));
    rig.requests().map(drop)
}

#[tokio::test]
async fn with_only_its_own_settings() -> Result<()> {
    let mut rig = Rig::start(&[]).await?;
    rig.run(&[]).await?;
    let file = lab::repo_root().join("deploy/images.yaml");
    for platform in PLATFORMS {
        rig.set_settings(&format!("providers: [{{name: {}}}]", platform.to_lowercase())).await?;
        it_gets_its_objects_and_no_others(&rig, platform, &file).await?;
    }
    rig.kubectl(&["delete", "configmap/millwright-operator"]).await?;
    rig.until_says(&["Degraded=True", "no provider is set", "stays in force"]).await?;
    rig.get(&deployment("actuator-kubemark")).await?;

    rig.set_settings("providers: []").await?;
    rig.until_says(&["Available=True", "nothing is deployed"]).await?;
    assert_eq!(deployed(&rig).await?, BTreeSet::from(["Secret/millwright-ca".into()]));
    rig.requests().map(drop)
}

async fn set_platform(rig: &Rig, platform: &str) -> Result<()> {
    if platform == "Kubemark" {
        return rig.kubectl(&["delete", "infrastructure/cluster"]).await.map(drop);
    }
    if rig.get(INFRASTRUCTURE).await.is_err() {
        rig.cluster.apply(&openshift("Infrastructure")).await?;
    }
    let platform = platform.replace("Ovirt", "oVirt");
    rig.patch(INFRASTRUCTURE, json!({"status": {"platformStatus": {"type": platform}}})).await
}

fn openshift(kind: &str) -> String {
    let metadata = json!({"name": "cluster"});
    json!({"apiVersion": "config.openshift.io/v1", "kind": kind, "metadata": metadata, "spec": {}})
        .to_string()
}

fn images(file: &Path) -> Result<Value> {
    let document = manifest::read(file)?.remove(0);
    Ok(document["data"]["images.json"]
        .as_str()
        .map(serde_json::from_str)
        .transpose()?
        .unwrap_or(document))
}

async fn items(rig: &Rig) -> Result<Vec<Value>> {
    let kinds = "deployments,daemonsets,services,secrets,networkpolicies,machinehealthchecks,\
                 mutatingwebhookconfigurations,validatingwebhookconfigurations,\
                 validatingadmissionpolicies,validatingadmissionpolicybindings";
    let list: Value = serde_json::from_str(&rig.kubectl(&["get", kinds, OURS, "-ojson"]).await?)?;
    Ok(list["items"].as_array().cloned().unwrap_or_default())
}

async fn deployed(rig: &Rig) -> Result<BTreeSet<String>> {
    let name = |it: &Value| format!("{}/{}", text(&it["kind"]), text(&it["metadata"]["name"]));
    Ok(items(rig).await?.iter().map(name).collect())
}

async fn the_version_is_reported_only_once_it_runs(rig: &Rig) -> Result<()> {
    let says = |operator: &Value, expected: [&str; 3]| {
        (0..3).all(|index| operator["status"]["conditions"][index]["status"] == expected[index])
    };
    let early = rig.until(CLUSTER_OPERATOR, |it| says(it, ["False", "True", "False"])).await?;
    assert_eq!(early["status"]["versions"], json!([]));
    rig.make_ready(CONTROLLERS).await?;
    rig.make_ready("actuator-kubemark").await?;
    assert_eq!(rig.until_says(&["Available=False NoLeader"]).await?["versions"], json!([]));
    rig.finish_rollout(CONTROLLERS).await?;
    let status =
        &rig.until(CLUSTER_OPERATOR, |it| says(it, ["True", "False", "False"])).await?["status"];
    assert_eq!(status["versions"][0], json!({"name": "operator", "version": "4.99.0"}));
    let related = json!({"group": "apps", "resource": "deployments", "namespace": NAMESPACE, "name": CONTROLLERS});
    assert!(
        status["relatedObjects"].as_array().is_some_and(|all| all.contains(&related)),
        "{status}"
    );
    let degraded_since = |status: &Value| status["conditions"][2]["lastTransitionTime"].clone();
    assert_eq!(degraded_since(status), degraded_since(&early["status"]));
    Ok(())
}

async fn it_gets_its_objects_and_no_others(rig: &Rig, platform: &str, file: &Path) -> Result<()> {
    let name = format!("actuator-{}", platform.to_lowercase());
    rig.until_says(&[&format!("{name} is rolling out")]).await?;
    let is_public = PLATFORMS[..3].contains(&platform);
    let mut expected = format!(
        "Deployment/{CONTROLLERS} Service/millwright-controller NetworkPolicy/millwright-controller \
         Service/machine-api-operator-webhook \
         Secret/millwright-ca Secret/millwright-controller-tls Secret/millwright-webhook-tls \
         MutatingWebhookConfiguration/machine-api ValidatingWebhookConfiguration/machine-api \
         ValidatingAdmissionPolicy/machine-api ValidatingAdmissionPolicyBinding/machine-api \
         Deployment/{name} Service/{name} NetworkPolicy/{name} Secret/{name}-tls"
    );
    if is_public {
        expected += &format!(" DaemonSet/{HANDLER} MachineHealthCheck/{HANDLER}");
    }
    assert_eq!(deployed(rig).await?, expected.split(' ').map(Into::into).collect());

    let provider = rig.get(&deployment(&name)).await?;
    assert_eq!(image(&provider), images(file)?[format!("clusterAPIController{platform}")]);
    let needs_the_api = ["BareMetal", "Kubemark"].contains(&platform);
    assert_eq!(pod(&provider)["automountServiceAccountToken"], needs_the_api, "{platform}");
    assert_eq!(pod(&provider).to_string().contains(r#""audience":"openshift""#), is_public);
    let controller = rig.get(&deployment(CONTROLLERS)).await?;
    assert!(
        controller.to_string().contains(&format!("--provider=https://{name}.{NAMESPACE}.svc:9443"))
    );
    let mut workloads = vec![provider, controller];
    if is_public {
        workloads.push(rig.get(&format!("apps/v1/DaemonSet/{HANDLER}")).await?);
        assert_eq!(image(&workloads[2]), image(&workloads[0]));
    }
    for workload in workloads {
        let account = text(&pod(&workload)["serviceAccountName"]);
        rig.get(&format!("v1/ServiceAccount/{account}")).await?;
        assert_eq!(pod(&workload)["securityContext"]["runAsNonRoot"], true);
        assert_eq!(
            pod(&workload)["containers"][0]["securityContext"]["readOnlyRootFilesystem"],
            true
        );
    }
    Ok(())
}

async fn each_runs_its_image_or_names_the_missing_key(
    rig: &Rig,
    platform: &str,
    file: &Path,
) -> Result<()> {
    set_platform(rig, platform).await?;
    let images = images(file)?;
    let key = format!("clusterAPIController{platform}");
    let provider = deployment(&format!("actuator-{}", platform.to_lowercase()));
    if images[&key].is_null() {
        rig.until_says(&["Degraded=True", &format!("the key {key} is missing")]).await?;
        ensure!(rig.get(&provider).await.is_err(), "{platform} was deployed with no image");
    } else {
        rig.until(&provider, |it| image(it) == images[&key]).await?;
        rig.until(&deployment(CONTROLLERS), |it| image(it) == images["machineAPIOperator"]).await?;
    }
    Ok(())
}

async fn providers_get_the_proxy(rig: &Rig) -> Result<()> {
    set_platform(rig, "AWS").await?;
    rig.cluster.apply(&openshift("Proxy")).await?;
    let status = json!({"httpsProxy": "http://proxy.invalid:3128", "noProxy": ".svc"});
    rig.patch("config.openshift.io/v1/Proxy/cluster", json!({"status": status})).await?;
    let has = |it: &Value, name, key: &str| {
        let env = pod(it)["containers"][0]["env"].as_array();
        env.is_some_and(|env| env.contains(&json!({"name": name, "value": status[key]})))
    };
    let is_set =
        |it: &Value| has(it, "HTTPS_PROXY", "httpsProxy") && has(it, "NO_PROXY", "noProxy");
    rig.until(&deployment("actuator-aws"), is_set).await.map(drop)
}
