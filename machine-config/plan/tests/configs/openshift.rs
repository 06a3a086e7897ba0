//! What a new node gets on a cluster that OpenShift configured, and what a hand-over keeps.

use base64::{Engine, prelude::BASE64_STANDARD};
use machine_config_api::{ControllerConfigSpec, names};
use machine_config_plan::{
    Config, Kind, bootstrap,
    config::Contents,
    openshift::{
        self,
        certificates::{Sources, entries},
    },
    serve::{self, Supply},
    supplied,
    user_data::Pointer,
};
use serde_json::{Value, json};

use crate::world::{World, file, ignition, raw, read};

const THEIRS: &str = "rendered-worker-theirs";
const CA: &str = "/etc/kubernetes/kubelet-ca.crt";
const CLOUD_CA: &str = "/etc/kubernetes/static-pod-resources/configmaps/cloud-config/ca-bundle.pem";
const PULL_SECRET: &str = "/var/lib/kubelet/config.json";
const COMMAND: &str = "ExecStart=/usr/bin/kubelet \\\n --config=/etc/kubernetes/kubelet.conf \\\n \
                       --bootstrap-kubeconfig=/etc/kubernetes/kubeconfig";

fn base64(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

fn pem(name: &str) -> String {
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", base64(name))
}

/// Like OpenShift's `00-worker`, it names no image, and has neither the kubelet's CA nor its kubeconfig.
fn base(command: &str) -> Value {
    let file = |path, text| json!({"path": path, "contents": {"source": format!("data:;base64,{}", base64(text))}});
    let settings = format!("authentication:\n  x509:\n    clientCAFile: {CA}\n");
    ignition(json!({
        "storage": {"files": [
            file("/etc/kubernetes/kubelet.conf", &settings),
            file(PULL_SECRET, r#"{"auths":{"old":{}}}"#),
            file("/etc/containers/registries.conf", "location = \"old.example.com/a\""),
        ]},
        "systemd": {"units": [
            {"name": "kubelet.service", "enabled": true, "contents": format!("[Service]\n{command}")},
            {"name": "machine-config-daemon-firstboot.service", "contents": "[Service]\n"},
        ]},
    }))
}

fn controller_config(changes: Value) -> kit_plan::Parsed<machine_config_api::ControllerConfig> {
    let mut spec = json!({
        "kubeAPIServerServingCAData": base64(&pem("kubelet")), "cloudProviderCAData": base64("cloud"),
        "imageRegistryBundleData": [{"file": "registry..5000", "data": base64("own")}],
        "baseOSContainerImage": "example.com/os:1", "baseOSExtensionsContainerImage": "example.com/more:1",
    });
    json_patch::merge(&mut spec, &changes);
    raw(&json!({"spec": spec})).parse()
}

fn generated_by_openshift(world: &mut World, name: &str, spec: Value) {
    world.config(name, "worker", spec);
    world.put(
        Kind::Config,
        name,
        json!({"metadata": {"annotations": {names::GENERATED_BY: "4.21"}}}),
    );
}

/// `more` is in OpenShift's rendered config, and in none of the pool's MachineConfigs.
fn inherited(more: Value) -> World {
    let mut world = World::default();
    world.pool("worker");
    world.node("a", &["worker"]);
    let mut rendered = base(COMMAND);
    generated_by_openshift(&mut world, "00-worker", rendered.clone());
    rendered["osImageURL"] = "example.com/os:1".into();
    rendered["baseOSExtensionsContainerImage"] = "example.com/more:1".into();
    json_patch::merge(&mut rendered, &more);
    generated_by_openshift(&mut world, THEIRS, rendered);
    let has_theirs = json!({"configuration": {"name": THEIRS}});
    world.put(Kind::Pool, "worker", json!({"spec": has_theirs, "status": has_theirs}));
    let annotations = json!({names::CURRENT: THEIRS, names::DESIRED: THEIRS});
    world.put(Kind::Node, "a", json!({"metadata": {"annotations": annotations}}));
    world.rest.controller_config = Some(controller_config(json!({})));
    world.settle();
    world
}

fn hand_over(world: &mut World, word: &str) {
    world.put(Kind::Pool, "worker", json!({"metadata": {"annotations": {names::MANAGE: word}}}));
    world.settle();
}

fn served(world: &World) -> Config {
    let cluster = world.cluster();
    let controller_config = cluster.controller_config.as_ref().map(|it| &it.spec);
    let supply = Supply { controller_config, kubeconfig: Some(b"credentials") };
    let accept = format!("{};version=3.4.0", serve::MEDIA_TYPE);
    let rendered = &cluster.configs[serve::config_name(&cluster.pools[0])];
    let mut served = serve::ignition(rendered, supply, &accept).expect("a config");
    // No MachineConfig may have the server's own paths.
    for file in served["storage"]["files"].as_array_mut().expect("files") {
        file["path"] = format!("/served{}", file["path"].as_str().expect("a path")).into();
    }
    read(&json!({"config": served})).expect("a good config")
}

fn text(served: &Config, path: &str) -> String {
    String::from_utf8_lossy(&served.files[&format!("/served{path}")].contents.bytes()).into()
}

fn encapsulated(world: &World) -> Value {
    let text = text(&served(world), "/etc/ignition-machine-config-encapsulated.json");
    serde_json::from_str::<Value>(&text).expect("JSON")["spec"].take()
}

#[test]
fn the_encapsulated_config_has_all_that_first_boot_insists_on() {
    let in_ignition =
        json!({"ignition": {"version": "3.4.0"}, "kernelArguments": {"shouldExist": ["b"]}});
    let world = inherited(json!({"kernelArguments": ["a"], "config": in_ignition}));
    let expected = json!({
        "config": {"ignition": {"version": "3.4.0"}}, "fips": false, "kernelType": "default",
        "kernelArguments": ["a", "b"],
        "osImageURL": "example.com/os:1", "baseOSExtensionsContainerImage": "example.com/more:1",
    });
    assert_eq!(encapsulated(&world), expected);
}

#[test]
fn a_new_node_gets_the_newest_cas_before_and_after_the_hand_over_and_while_paused() {
    let mut world = inherited(json!({}));
    let paths =
        [CA, CLOUD_CA, "/etc/docker/certs.d/registry:5000/ca.crt", "/etc/kubernetes/kubeconfig"];
    let got = |world: &World| paths.map(|path| text(&served(world), path));
    assert_eq!(got(&world), [&pem("kubelet"), "cloud", "own", "credentials"]);

    hand_over(&mut world, "true");
    let target = world.target("worker");
    world.put(Kind::Pool, "worker", json!({"spec": {"paused": true}}));
    let users = json!([{"file": "registry..5000", "data": base64("user")}]);
    let changes = json!({"kubeAPIServerServingCAData": base64(&pem("next")), "imageRegistryBundleUserData": users});
    world.rest.controller_config = Some(controller_config(changes));
    world.settle();
    assert_eq!(got(&world), [&pem("next"), "cloud", "user", "credentials"]);
    assert_eq!(world.target("worker"), target);
}

#[test]
fn bad_ca_data_takes_no_ca_from_the_kubelet_and_writes_nothing_elsewhere() {
    let config = read(&base(COMMAND)).unwrap();
    let paths = |changes| {
        let files = supplied::files(&controller_config(changes).spec, &config);
        files.map(|it| Vec::from_iter(it.into_keys()))
    };
    for blank in [json!(null), json!(""), json!("not base64!")] {
        assert_eq!(paths(json!({"kubeAPIServerServingCAData": blank})), None);
    }
    for broken in [base64(&base64(&pem("twice"))), base64(&pem("cut short")[..40])] {
        let changes = json!({"kubeAPIServerServingCAData": broken});
        assert_eq!(paths(changes.clone()), None);
        let mut world = inherited(json!({}));
        world.rest.controller_config = Some(controller_config(changes));
        world.settle();
        world.says("worker", "RenderDegraded", "kubeAPIServerServingCAData: is not PEM");
    }
    let names = ["", ".", "../../etc", "a/b"].map(|it| json!({"file": it, "data": base64("ca")}));
    let changes = json!({"cloudProviderCAData": "!", "imageRegistryBundleData": names});
    assert_eq!(paths(changes).unwrap(), [CA]);
}

#[test]
fn the_controller_config_follows_openshifts_config_maps() {
    let map = |object: Value| Some(entries(&raw(&json!({"metadata": {}, "data": object}))));
    let old = &controller_config(json!({})).spec;
    let binary = json!({"metadata": {}, "binaryData": {"b": base64("two")}, "data": {"a": base64("one"), "empty": ""}});
    let sources = Sources {
        kubelet: map(json!({"ca-bundle.crt": pem("next")})),
        cloud: map(json!({"cloud.conf": "[Global]"})),
        registries: None,
        user_registries: Some(entries(&raw(&binary))),
    };
    let changes = json!({
        "kubeAPIServerServingCAData": base64(&pem("next")), "cloudProviderCAData": base64("\n"),
        "imageRegistryBundleUserData": [{"file": "a", "data": base64("one")}, {"file": "b", "data": base64("two")}],
    });
    assert_eq!((sources.patch(old), sources.problem()), (Some(json!({"spec": changes})), None));
    let new = &controller_config(changes).spec;
    assert_eq!(sources.patch(new), None);
    assert!(!supplied::files(new, &read(&base(COMMAND)).unwrap()).unwrap().contains_key(CLOUD_CA));

    for kubelet in [None, map(json!({})), map(json!({"ca-bundle.crt": ""}))] {
        let sources = Sources { kubelet, ..Sources::default() };
        assert_eq!(sources.patch(old), None);
        assert!(sources.problem().unwrap().contains("kube-apiserver-client-ca"));
    }
}

#[test]
fn a_file_that_the_kubelets_unit_needs_and_nothing_supplies_is_named() {
    let lack = |spec: Value, given: Option<&ControllerConfigSpec>, has_kubeconfig| {
        bootstrap::lack(&read(&spec).unwrap(), given, has_kubeconfig).unwrap_or_default()
    };
    let whole = Some(&controller_config(json!({})).spec.clone());
    assert_eq!(lack(base(COMMAND), whole, true), "");
    assert!(lack(base(COMMAND), None, true).contains("kubelet-ca.crt (set spec.kubeAPIServer"));
    for command in [
        COMMAND,
        "ExecStart=/usr/bin/kubelet --bootstrap-kubeconfig /etc/kubernetes/kubeconfig",
        "Environment=\"A=--bootstrap-kubeconfig=/etc/kubernetes/kubeconfig\"\nExecStart=/usr/bin/kubelet $A",
    ] {
        assert!(
            lack(base(command), whole, false).contains("machine-config-bootstrap"),
            "{command}"
        );
    }
    let kubeadms = "ExecStart=/usr/bin/kubelet --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \
                    --kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml";
    let replaced = format!("{COMMAND}\nExecStart=\n{kubeadms}");
    for spec in [file("/etc/a", "a"), base(kubeadms), base(&replaced)] {
        assert_eq!(lack(spec, None, false), "");
    }

    let mut world = inherited(json!({}));
    world.rest.lacks_kubeconfig = true;
    world.settle();
    world.says("worker", "Degraded", "True KubeletFileMissing");
    world.says("worker", "ServeDegraded", "/etc/kubernetes/kubeconfig (create the Secret");
    world.rest.lacks_kubeconfig = false;
    world.settle();
    world.says("worker", "Degraded", "False");
    assert_eq!(world.condition(Kind::Pool, "worker", "ServeDegraded"), "");
}

#[test]
fn the_os_image_survives_the_hand_over() {
    let images = |world: &World| {
        let os = world.rendered("worker").os;
        [os.image, os.extensions_image].map(Option::unwrap_or_default)
    };
    let from_a_stream = json!({"baseOSContainerImage": "", "baseOSExtensionsContainerImage": null});
    for given in [Some(json!({})), Some(from_a_stream), None] {
        let mut world = inherited(json!({}));
        world.rest.controller_config = given.map(controller_config);
        hand_over(&mut world, "true");
        assert_ne!(world.target("worker"), THEIRS);
        assert_eq!(images(&world), ["example.com/os:1", "example.com/more:1"]);

        world.config("50-image", "worker", json!({"osImageURL": "example.com/own:1"}));
        world.settle();
        assert_eq!(images(&world)[0], "example.com/own:1");
        world.remove(Kind::Config, "50-image");
        world.settle();
        assert_eq!(images(&world)[0], "example.com/os:1");

        let newer = json!({"baseOSContainerImage": "example.com/os:2"});
        world.rest.controller_config = Some(controller_config(newer));
        world.settle();
        assert_eq!(images(&world)[0], "example.com/os:2");
    }
}

/// Release 0.1 dropped the image at the hand-over.
#[test]
fn a_pool_that_has_lost_its_image_is_not_rebooted_and_its_new_nodes_get_one() {
    let mut world = inherited(json!({"osImageURL": null}));
    world.rest.controller_config = None;
    hand_over(&mut world, "true");
    world.rest.controller_config = Some(controller_config(json!({})));
    world.settle();
    assert_eq!(world.rendered("worker").os.image, None);
    assert_eq!(encapsulated(&world)["osImageURL"], "example.com/os:1");
}

#[test]
fn a_hand_over_that_would_lose_something_is_refused_and_names_it() {
    let unit = json!({"name": "a.service", "contents": "[Service]\n"});
    let user = json!({"name": "core", "sshAuthorizedKeys": ["key"]});
    let link = json!({"path": "/etc/link", "target": "/etc/a"});
    let mut layered = inherited(json!({}));
    let built = json!({"machineconfiguration.openshift.io/currentImage": "example.com/built:1"});
    layered.put(Kind::Node, "a", json!({"metadata": {"annotations": built}}));
    for (mut world, lost) in [
        (
            inherited(json!({"osImageURL": "example.com/other:1"})),
            "the OS image example.com/other:1",
        ),
        (layered, "the OS image example.com/built:1"),
        (inherited(json!({"kernelArguments": ["nosmt"]})), "the kernel argument nosmt"),
        (inherited(json!({"extensions": ["usbguard"]})), "the extension usbguard"),
        (inherited(json!({"kernelType": "realtime"})), "the kernel type realtime"),
        (inherited(file("/etc/gone", "a")), "the file /etc/gone"),
        (
            inherited(json!({"config": {"storage": {"links": [link]}}})),
            "the entry /etc/link of storage.links",
        ),
        (inherited(json!({"config": {"systemd": {"units": [unit]}}})), "the unit a.service"),
        (inherited(json!({"config": {"passwd": {"users": [user]}}})), "the SSH keys of core"),
    ] {
        world.settle();
        world.says("worker", "RenderDegraded", "False Warnings: a hand-over is refused");
        let node = world.get(Kind::Node, "a").clone();
        hand_over(&mut world, "true");
        world.says("worker", "Waiting", "HandOverRefused");
        world.says("worker", "Degraded", &format!("would lose {lost}. "));
        assert_eq!((world.target("worker").as_str(), world.get(Kind::Node, "a")), (THEIRS, &node));

        hand_over(&mut world, "force");
        assert_ne!(world.target("worker"), THEIRS, "{lost}");
    }
}

#[test]
fn a_new_pull_secret_reaches_a_pool_that_was_handed_over() {
    let mut world = inherited(json!({}));
    hand_over(&mut world, "true");
    let mut with = |secret: Result<&str, &str>| {
        world.rest.pull_secret = Some(secret.map(Contents::new).map_err(Into::into));
        world.settle();
        let file = world.rendered("worker").files[PULL_SECRET].clone();
        let said = world.condition(Kind::Pool, "worker", "RenderDegraded");
        (String::from_utf8_lossy(&file.contents.bytes()).into_owned(), said.contains("pull secret"))
    };
    let new = "{\"auths\":{\"new\":{}}}\n";
    assert_eq!(with(Ok(r#"{ "auths": {"old": {}} }"#)), (r#"{"auths":{"old":{}}}"#.into(), false));
    assert_eq!(with(Ok("\u{feff}{\"auths\": {\"new\": {}}}\r\n")), (new.into(), false));
    assert_eq!(with(Ok("{")), (new.into(), true));
    assert_eq!(with(Err("there is no such Secret")), (new.into(), true));

    world.config("50-own", "worker", file(PULL_SECRET, "own"));
    world.rest.pull_secret = Some(Ok(Contents::new(new)));
    world.settle();
    assert_eq!(&*world.rendered("worker").files[PULL_SECRET].contents.bytes(), b"own");
}

#[test]
fn a_mirror_that_is_not_in_force_draws_a_warning() {
    let mut world = inherited(json!({}));
    let rules =
        json!([{"source": "example.com/a", "mirrors": ["old.example.com/a", "new.example.com/a"]}]);
    let set = raw(&json!({"metadata": {"name": "set"}, "spec": {"imageDigestMirrors": rules}}));
    world.rest.openshift.mirrors = openshift::mirrors("ImageDigestMirrorSet", &set);
    hand_over(&mut world, "true");
    world.says(
        "worker",
        "RenderDegraded",
        "Warnings: ImageDigestMirrorSet set: its mirror new.example",
    );

    let path = "/etc/containers/registries.conf.d/a.conf";
    world.config("50-mirror", "worker", file(path, "location='new.example.com/a'"));
    world.settle();
    assert_eq!(world.condition(Kind::Pool, "worker", "RenderDegraded"), "False : ");
}

#[test]
fn others_user_data_gains_only_what_it_lacks() {
    let url = "https://api-int:22623";
    let data_url = |text: &str| format!("data:;base64,{}", base64(text));
    let theirs = |version: &str, list: &str, url: &str| {
        let tls = json!({"certificateAuthorities": [{"source": data_url(&pem("theirs"))}]});
        let config = json!({list: [{"source": format!("{url}/config/worker")}]});
        json!({"ignition": {"version": version, "config": config, "security": {"tls": tls}}, "storage": {"a": 1}})
    };
    let amend = |given: &Value, ca: &str, token, requires_token| {
        let pointer = Pointer { url, ca: Some(ca.as_bytes()), token, requires_token };
        let amended = pointer.amend(given.to_string().as_bytes())?;
        Ok::<_, String>(amended.map(|it| serde_json::from_str::<Value>(&it).unwrap()))
    };
    let (usual, ancient) = (theirs("3.0.0", "merge", url), theirs("2.2.0", "append", url));
    for given in [&usual, &ancient] {
        assert_eq!(amend(given, &pem("theirs").replace('\n', "\r\n"), "t", false), Ok(None));
    }
    let elsewhere = theirs("3.2.0", "merge", "https://api-int:226230");
    for given in [elsewhere, json!("#cloud-config"), json!({"ignition": []})] {
        assert_eq!(amend(&given, &pem("ours"), "t", true), Ok(None));
    }
    assert!(amend(&ancient, &pem("ours"), "t", true).unwrap_err().contains("cannot send a token"));

    let amended = amend(&usual, &pem("ours"), "old", true).unwrap().unwrap();
    let amended = amend(&amended, &pem("ours"), "new", true).unwrap().unwrap();
    let mut expected = theirs("3.1.0", "merge", url);
    expected["ignition"]["config"]["merge"][0]["httpHeaders"] =
        json!([{"name": "Authorization", "value": "Bearer new"}]);
    expected["ignition"]["security"]["tls"]["certificateAuthorities"][0]["source"] =
        data_url(&format!("{}\n{}", pem("theirs"), pem("ours"))).into();
    assert_eq!(amended, expected);
    assert_eq!(amend(&amended, &pem("ours"), "new", true), Ok(None));
}
