//! The verdict on a JoinConfig, and the user data that comes of it.

use std::io::Write;

use actuator_api::SecretBytes;
use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, write::GzEncoder};
use kit_plan::Why;
use machine_plan::join::{self};
use serde_json::{Value, json};

use super::{KEY, authority, judged, site::Site};

fn user_data(spec: Value, own: Option<&[u8]>) -> String {
    let mut site = Site::new(json!({}));
    site.joins.config = Some(judged(spec, own));
    let taint =
        json!({"key": "a/b", "value": "c", "effect": "NoExecute", "timeAdded": crate::at(0)});
    site.edit(json!({"spec": {"taints": [taint, taint, {"key": "d", "effect": "NoSchedule"}]}}));
    site.run(5);
    assert!(site.token_works(), "{}", site.waiting());
    site.user_data().replace(&site.token.unwrap_or_default().0, "TOKEN")
}

fn complaint(spec: Value, own: Option<&[u8]>) -> String {
    let Why { reason, message } = judged(spec, own).1.expect_err("a complaint");
    format!("{reason}: {message}")
}

/// The documents of kubeadm's script: its kubeconfig, and its configuration.
fn documents(script: &str) -> [Value; 2] {
    let found = script.lines().filter_map(|line| serde_json::from_str(line).ok());
    found.collect::<Vec<_>>().try_into().expect("two documents")
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
    packer.write_all(bytes).and_then(|()| packer.finish()).expect("gzip")
}

#[test]
fn an_empty_spec_joins_the_cluster_of_cluster_info_with_the_machine_s_name_and_taints() {
    let [discovery, config] = documents(&user_data(json!({}), None));
    let cluster = &discovery["clusters"][0]["cluster"];
    assert_eq!(cluster["server"], "https://api.example.com:6443");
    assert_eq!(cluster["certificate-authority-data"], BASE64_STANDARD.encode(authority()));
    assert_eq!(discovery["users"][0]["user"]["token"], "TOKEN");
    assert_eq!(config["nodeRegistration"]["name"], "m");
    let taints = json!([{"key": "a/b", "value": "c", "effect": "NoExecute"}, {"key": "d", "effect": "NoSchedule"}]);
    assert_eq!(config["nodeRegistration"]["taints"], taints);
}

#[test]
fn an_endpoint_is_read_as_people_write_it() {
    for (given, server) in [
        ("lb:6443", "https://lb:6443"),
        (" HTTPS://LB.example.com/ ", "https://lb.example.com:443"),
        ("10.0.0.1:1", "https://10.0.0.1:1"),
        ("https://[fd00::1]", "https://[fd00::1]:443"),
        ("[fd00::1]:6443", "https://[fd00::1]:6443"),
    ] {
        let [discovery, _] = documents(&user_data(json!({"endpoint": given}), None));
        assert_eq!(discovery["clusters"][0]["cluster"]["server"], server);
    }
    for bad in ["lb", "lb:0", "lb:65536", "http://lb:80", "lb:1/path", "a;b:1", "fd00::1:6443", ""]
    {
        assert!(complaint(json!({"endpoint": bad}), None).contains("spec.endpoint"), "{bad}");
    }
}

#[test]
fn with_an_endpoint_and_a_ca_no_cluster_info_is_needed() {
    let verdict = |spec| {
        let config = &judged(spec, None).0;
        join::judge(join::Observed { config, secret: None, cluster_info: None, key: Ok(KEY) })
    };
    let lack = |spec| verdict(spec).expect_err("a complaint").message;
    assert!(lack(json!({})).ends_with("set spec.endpoint"));
    assert!(lack(json!({"endpoint": "lb:1"})).ends_with("set spec.caBundle"));
    let pasted = format!("\u{feff}# The cluster's\n{}", authority()).replace('\n', "\r\n");
    assert!(verdict(json!({"endpoint": "lb:1", "caBundle": pasted})).is_ok());
    assert_eq!(user_data(json!({"caBundle": pasted}), None), user_data(json!({}), None));
}

#[test]
fn what_cannot_work_is_named() {
    let key = rcgen::KeyPair::generate().unwrap().serialize_pem();
    let arguments = |name: &str, value| json!({"kubeadm": {"kubeletExtraArgs": {name: value}}});
    let ignition = || json!({"format": "Ignition"});
    let replace = br#"{"ignition": {"version": "3.2.0", "config": {"replace": {"source": "data:,hunter2"}}}}"#;
    let bomb = gzip(&vec![b'#'; 2 << 20]);
    let cases: [(Value, Option<&[u8]>, &str); 20] = [
        (json!({"caBundle": "hunter2"}), None, "InvalidSpec: spec.caBundle: is not PEM"),
        (
            json!({"caBundle": authority().to_owned() + &key}),
            None,
            "spec.caBundle: holds a PEM block that is not",
        ),
        (json!({"tokenLifetime": "1s"}), None, "spec.tokenLifetime: must be at least"),
        (json!({"template": "#!/bin/sh", "kubeadm": {}}), None, "spec.kubeadm: has no effect"),
        (
            json!({"template": "#!/bin/sh\n{{ tokn }}"}),
            None,
            "spec.template: line 2: \"tokn\" is no placeholder",
        ),
        (
            json!({"template": format!("#!{}", "{{caBundleBase64}}".repeat(3600))}),
            None,
            "spec.template: is larger than 1 MiB once",
        ),
        (json!({"template": "#!/bin/sh\n{{token"}), None, "spec.template: line 2"),
        (json!({"template": "join {{token}}"}), None, "spec.template: must begin with #!"),
        (
            json!({"template": "#!/bin/sh", "format": "Ignition"}),
            None,
            "spec.template: is not JSON",
        ),
        (arguments("--v", "2"), None, "kubeletExtraArgs.--v: is not a flag's name"),
        (arguments("v", "2 --config=x"), None, "kubeletExtraArgs.v: holds a space"),
        (arguments("hostname-override", "a"), None, "hostname-override: cannot be set"),
        (
            json!({}),
            Some(b"echo hunter2"),
            "UnusableUserData: Secret boot holds nothing that cloud-init",
        ),
        (json!({}), Some(replace), "Secret boot holds an Ignition config; set spec.format"),
        (json!({}), Some(b"\xff\xfe#\0!\0"), "Secret boot is not UTF-8"),
        (json!({}), Some(&bomb), "unpacks to more than 1 MiB"),
        (ignition(), Some(b"#cloud-config\nhunter2"), "Secret boot is not JSON, at line 1"),
        (ignition(), Some(br#"{"ignition": {"version": "2.2.0"}}"#), "of spec 3"),
        (ignition(), Some(br#"{"ignition": {"version": "3.0.0", "config": 1}}"#), "not a list"),
        (ignition(), Some(replace), "ignition.config.replace"),
    ];
    for (spec, own, words) in cases {
        let said = complaint(spec, own);
        assert!(said.contains(words) && !said.contains("hunter2"), "{said:?} lacks {words:?}");
    }
}

#[test]
fn a_secret_with_a_mistyped_key_is_not_passed_over() {
    let config = &judged(json!({}), None).0;
    let info = super::cluster_info();
    let secret = Some([("userdata".into(), SecretBytes::new("#!/bin/sh"))].into());
    let verdict =
        join::judge(join::Observed { config, secret, cluster_info: Some(&info), key: Ok(KEY) });
    assert_eq!(verdict.unwrap_err().message, "Secret boot has no key userData");
}

#[test]
fn the_user_s_part_is_the_same_however_it_was_saved_and_comes_first() {
    let mime =
        "Content-Type: multipart/mixed; boundary=b\nMIME-Version: 1.0\n\n--b\n\n#!/bin/sh\n--b--\n";
    for own in
        ["#cloud-config\nruncmd: [own]\n", "#!/bin/sh\nown\n", "#include\nhttp://own\n", mime]
    {
        let clean = user_data(json!({}), Some(own.as_bytes()));
        assert!(clean.find(own).unwrap() < clean.find("kubeadm join").unwrap());
        let windows = format!("\u{feff}\r\n{}", own.replace('\n', "\r\n"));
        for saved in [windows.into_bytes(), gzip(own.as_bytes())] {
            assert_eq!(user_data(json!({}), Some(&saved)), clean);
        }
    }
    assert_eq!(user_data(json!({}), Some(b"\n")), user_data(json!({}), None));
}

/// cloud-init runs scripts in the order of their names, among which are `part-001` and `runcmd`.
#[test]
fn the_unit_is_installed_before_the_user_can_reboot_and_a_template_runs_last() {
    let own = Some(&b"#!/bin/sh\nreboot\n"[..]);
    assert!(user_data(json!({}), own).contains("filename=00-"));
    assert!(user_data(json!({"template": "#!/bin/sh"}), own).contains("filename=zz-"));
}

#[test]
fn the_user_s_ignition_config_is_kept_whole_and_the_join_is_merged_last() {
    let own = json!({
        "ignition": {"version": "3.4.0", "config": {"merge": [{"source": "https://own"}], "replace": {}}},
        "passwd": {"users": [{"name": "core"}]},
    });
    let spec = json!({"format": "Ignition"});
    let combined = user_data(spec.clone(), Some(own.to_string().as_bytes()));
    let mut combined: Value = serde_json::from_str(&combined).unwrap();
    let join = combined["ignition"]["config"]["merge"].as_array_mut().unwrap().pop().unwrap();
    assert_eq!(combined, own);
    let alone = BASE64_STANDARD.encode(user_data(spec, None));
    assert_eq!(join["source"], format!("data:;base64,{alone}"));
}

#[test]
fn every_placeholder_is_filled_in() {
    let template = "#!/bin/sh\r\n{{token}} {{ nodeName }} {{taints}} {{endpoint}} {{{{.Id}} ${X}\n\
                    {{caBundleBase64}}\n{{caCertHash}}";
    let filled = user_data(json!({"template": template}), None);
    let lines: Vec<&str> = filled.split('\n').collect();
    let values = "TOKEN m a/b=c:NoExecute,d=:NoSchedule api.example.com:6443 {{.Id}} ${X}";
    assert_eq!(lines[..3], ["#!/bin/sh", values, &BASE64_STANDARD.encode(authority())]);
    assert!(lines[3].starts_with("sha256:") && lines[3].len() == 7 + 64);
}

#[test]
fn text_outside_placeholders_is_kept_and_no_template_panics() {
    for seed in crate::seeds(500) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut pieces = |from: &[&'static str]| -> String {
            (0..random.usize(..10)).map(|_| from[random.usize(..from.len())]).collect()
        };
        let plain = pieces(&["{ ", "}", "é", "\n.", "$", "token"]);
        let template = format!("#!{plain}{{{{nodeName}}}}{plain}.");
        assert_eq!(user_data(json!({"template": template}), None), format!("#!{plain}m{plain}."));
        let any = pieces(&["{{", "}}", "{", "é", "\n", "token"]);
        let verdict = judged(json!({"template": format!("#!{any}")}), None).1;
        assert!(
            verdict.err().is_none_or(|why| why.message.contains("is no placeholder")),
            "{any:?}"
        );
    }
}

#[test]
fn a_setting_stays_text() {
    let hostile = "\"]}\nEOF\nreboot #'$(x)";
    let spec =
        json!({"kubeadm": {"ignorePreflightErrors": [hostile], "kubeletExtraArgs": {"v": "2;x"}}});
    let [_, config] = documents(&user_data(spec, None));
    assert_eq!(config["nodeRegistration"]["ignorePreflightErrors"], json!([hostile]));
    assert_eq!(
        config["nodeRegistration"]["kubeletExtraArgs"],
        json!([{"name": "v", "value": "2;x"}])
    );
}
