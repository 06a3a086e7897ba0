use serde_json::json;

use super::*;

const IMAGES: &str = r#"{
  "machineAPIOperator": "r/mao:1",
  "clusterAPIControllerAWS": "r/aws:1",
  "clusterAPIControllerKubemark": "r/kubemark:1",
  "kubeRBACProxy": 7
}"#;
const AWS: &str = "platform: {aws: {region: r}}";

fn text(place: &str, content: impl AsRef<[u8]>) -> Text {
    let bytes = Some(content.as_ref().to_vec()).filter(|bytes| !bytes.is_empty());
    Text { place: place.into(), bytes: Ok(bytes) }
}

fn sources(install_config: &str, images: impl AsRef<[u8]>, settings: &str) -> Sources {
    Sources {
        infrastructure: None,
        proxy: None,
        install_config: text("install", install_config),
        images: text("images", images),
        settings: text("settings", settings),
        in_payload: false,
    }
}

fn names(sources: &Sources) -> Vec<String> {
    sources.resolve().unwrap().providers.into_iter().map(|provider| provider.name).collect()
}

#[test]
fn files_as_people_save_them_give_the_same_setup() {
    let settings = "providers:\n- name: kubemark\nconformance: true\n";
    let clean = sources(AWS, IMAGES, settings).resolve().unwrap();
    let saved = |text: &str| format!("\u{feff}{}\r\n\r\n", text.replace('\n', "\r\n"));
    let utf16: Vec<_> = saved(IMAGES).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let config_map = json!({"kind": "ConfigMap", "data": {"images.json": IMAGES}}).to_string();
    for variant in [
        sources(&saved(AWS), saved(IMAGES), &saved(settings)),
        sources(&format!("---\n{AWS}\n---\n"), utf16, &format!("# ours\n---\n{settings}")),
        sources("Platform: {AWS: , gcp: ~, Aws: {}}", IMAGES.to_lowercase(), settings),
        sources(
            "platform:\n  aws:\n",
            config_map,
            "Providers: [{Name: Kubemark}]\nCONFORMANCE: true",
        ),
    ] {
        assert_eq!(variant.resolve().as_ref(), Ok(&clean));
    }
}

#[test]
fn each_problem_names_its_place_and_its_key_or_line() {
    let images = |old, new| sources(AWS, IMAGES.replace(old, new), "");
    let settings = |text| sources(AWS, IMAGES, text);
    for (sources, expected) in [
        (images("aws:1\",", "aws:1\""), "images: is not JSON: expected `,` or `}` at line 4"),
        (images("7", &" ".repeat(1 << 20)), "images: is larger than 1 MiB"),
        (images("7", "7,"), "images: is not JSON: trailing comma at line 6"),
        (images("AWS", "Amazon"), "images: the key clusterAPIControllerAWS is missing"),
        (images("r/mao:1", ""), "images: the key machineAPIOperator is empty"),
        (images("r/aws:1", "r/aws 1"), "images: the key clusterAPIControllerAWS is not an image"),
        (images("\"r/aws:1\"", "[]"), "images: the key clusterAPIControllerAWS is not a string"),
        (sources(AWS, "", ""), "images: is missing"),
        (sources(AWS, " \n", ""), "images: is empty"),
        (sources("", IMAGES, ""), "no provider is set: put `providers: [{name: aws}]`"),
        (sources("", IMAGES, "providers:\nconformance: true"), "no provider is set"),
        (sources(" \n", IMAGES, "providers: [{name: aws}]"), "install: platform: expected exactly"),
        (
            sources("platform: {aws: {}, gcp: {}}", IMAGES, ""),
            "install: platform: expected exactly",
        ),
        (
            sources("platform: {nutanix: {}}", IMAGES, ""),
            "no provider is built in for the platform",
        ),
        (settings("provider: []"), "settings: provider: unknown field; did you mean providers?"),
        (settings("providers: [{name: x}]"), "settings: providers[0].image: is needed"),
        (settings("providers: [{name: ../x, image: i}]"), "settings: providers[0].name: expected"),
        (
            settings("providers: [{name: aws}, {name: AWS}]"),
            "settings: providers[1].name: is listed",
        ),
        (settings("providers: [{name: aws, secrets: [..]}]"), "settings: providers[0].secrets:"),
        (settings("certificateLifetime: 5s"), "settings: certificateLifetime: must be"),
        (settings("certificateLifetime: soon"), "settings: certificateLifetime: "),
        (settings("takeOver: true\n---\ntakeOver: false"), "settings: holds 2 documents"),
        (settings("a: b\n  c: d"), "settings: line 2"),
    ] {
        let problem = sources.resolve().unwrap_err();
        assert!(problem.starts_with(expected), "{problem:?} should start with {expected:?}");
    }
}

#[test]
fn the_infrastructure_overrules_the_install_config() {
    let read =
        |object: Value| Infrastructure::read(&serde_json::from_str(&object.to_string()).unwrap());
    let with = |infrastructure| Sources {
        infrastructure: Some(read(infrastructure)),
        ..sources("platform: {kubemark: {}}\nproxy: {httpProxy: p}", IMAGES, "")
    };
    assert_eq!(names(&with(json!({"status": {"platformStatus": {"type": "AWS"}}}))), ["aws"]);
    assert_eq!(names(&with(json!({"status": {"platform": "AWS"}}))), ["aws"]);
    assert_eq!(names(&with(json!({"spec": {"platformSpec": {"type": "AWS"}}}))), ["aws"]);
    assert!(names(&with(json!({"status": {"platformStatus": {"type": "None"}}}))).is_empty());
    let internal = with(json!({"status": {"apiServerInternalURI": "https://API-int.c:6443"}}));
    assert_eq!(platform::internal_host(&internal).as_deref(), Some("api-int.c"));
    assert!(with(json!({"status": {}})).resolve().unwrap_err().contains("platformStatus.type"));
}

#[test]
fn listed_providers_run_beside_the_platforms_or_in_place_of_one_that_is_not_built_in() {
    let listed = "providers: [{name: other, image: i}, {name: aws, args: [-v]}]";
    assert_eq!(names(&sources(AWS, IMAGES, listed)), ["aws", "other"]);
    let setup = sources("platform: {nutanix: {}}", IMAGES, listed).resolve().unwrap();
    assert_eq!((&*setup.providers[1].image, setup.termination_handler), ("r/aws:1", None));
    assert!(names(&sources("platform: {none: {}}", "", "")).is_empty());
}

#[test]
fn on_plain_kubernetes_the_settings_give_what_the_platform_would() {
    for name in ["aws", "kubemark"] {
        let stated = sources(&format!("platform: {{{name}: {{}}}}"), IMAGES, "").resolve().unwrap();
        let listed = sources("", IMAGES, &format!("providers: [{{name: {name}}}]")).resolve();
        assert_eq!(listed, Ok(stated));
    }
    assert!(names(&sources("", "", "providers: []")).is_empty());
}

#[test]
fn on_plain_kubernetes_the_first_public_cloud_has_the_termination_handler() {
    let listed = "providers: [{name: kubemark}, {name: gcp, image: i}, {name: aws}]";
    let setup = sources("", IMAGES, listed).resolve().unwrap();
    assert_eq!(setup.termination_handler.as_deref(), Some("gcp"));
}

#[test]
fn the_proxy_is_the_settings_or_else_openshifts_or_else_the_installers() {
    let mut sources = sources(&format!("{AWS}\nproxy: {{httpsProxy: installer}}"), IMAGES, "");
    assert_eq!(sources.resolve().unwrap().proxy.https_proxy, "installer");
    sources.proxy = Some(Proxy { https_proxy: "checked".into(), ..Proxy::default() });
    assert_eq!(sources.resolve().unwrap().proxy.https_proxy, "checked");
    sources.settings = text("settings", "proxy: {httpsProxy: own}");
    assert_eq!(sources.resolve().unwrap().proxy.https_proxy, "own");
}

#[test]
fn damaged_texts_give_a_problem_or_a_setup_that_can_be_stored() {
    let settings = "providers: [{name: x, image: i, env: {A: b}}]\ncertificateLifetime: 2h";
    let mut random = fastrand::Rng::with_seed(1);
    let mut usable = 0;
    for _ in 0..1000 {
        let mut texts = [AWS, IMAGES, settings].map(|text| text.as_bytes().to_vec());
        let victim = &mut texts[random.usize(..3)];
        let at = random.usize(..victim.len());
        victim[at] = random.choice(*b"{}[]\",:-\n\0\xff a1").unwrap();
        let [install_config, images, settings] = texts.map(|bytes| text("text", bytes));
        let sources = Sources {
            infrastructure: None,
            proxy: None,
            install_config,
            images,
            settings,
            in_payload: false,
        };
        if let Ok(setup) = sources.resolve() {
            assert_eq!(serde_json::from_value::<Setup>(json!(setup)).unwrap(), setup);
            usable += 1;
        }
    }
    assert!((1..1000).contains(&usable));
}

#[test]
fn stored_setups_open_whole() {
    stored::opens_whole::<Setup>("last good setup");
}
