//! One MachineConfig, read and served.

use std::{
    io::Write,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, write::GzEncoder};
use machine_config_api::MachineConfig;
use machine_config_plan::{Config, Source, serve};
use serde_json::{Value, json};

use crate::world::{file, ignition, read, spec};

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::best());
    packer.write_all(bytes).and_then(|()| packer.finish()).expect("gzip")
}

fn with_file(file: Value) -> Value {
    ignition(json!({"storage": {"files": [file]}}))
}

fn packed(bytes: &[u8]) -> Value {
    let source = format!("data:;base64,{}", BASE64_STANDARD.encode(bytes));
    with_file(json!({"path": "/etc/a", "contents": {"source": source, "compression": "gzip"}}))
}

#[test]
fn every_spelling_of_a_file_is_the_same_config() {
    let contents = |source: &str| {
        with_file(json!({"path": "/etc/a", "contents": {"source": source, "compression": ""}}))
    };
    let hash = "sha256-01186FCF04B4B447F393E552964C08C7B419C1AD7A25C342A0B631B1967D3A27";
    let spellings = [
        contents("data:text/plain;charset=utf8,a%20b%0A"),
        contents("DATA:;BASE64,YSBi\r\nCg"),
        contents("data:text/plain;base64,YSBiCg%3D%3D"),
        packed(&gzip(b"a b\n")),
        with_file(
            json!({"PATH": "/etc/a", "Contents": {"Source": "data:,a b\n", "verification": {"hash": hash}}, "mode": 420}),
        ),
        with_file(
            json!({"path": "/etc/a", "contents": {"source": "data:,a b\n"}, "user": {"name": "root"}, "group": null}),
        ),
        ignition(
            json!({"ignition": {"version": "2.2.0", "config": {"replace": {"verification": {}}}}, "networkd": {}, "storage": {"files": [
                {"filesystem": "root", "path": "/etc/a", "contents": {"source": "data:,first"}},
                {"filesystem": "root", "path": "/etc/a", "contents": {"source": "data:,a%20b%0A"}},
            ]}}),
        ),
    ];
    for spelling in spellings {
        let (config, warnings) =
            Config::read(&spec(&spelling)).unwrap_or_else(|why| panic!("{spelling}: {why}"));
        assert_eq!(&*config.files["/etc/a"].contents.bytes(), b"a b\n", "{spelling}");
        // Stored in names: another value would roll every pool of every cluster.
        assert_eq!(
            (config.digest().as_str(), warnings),
            ("5ce976ead14d98413b732218fdfb4e18", vec![]),
            "{spelling}"
        );
    }
}

#[test]
fn a_bad_config_is_refused_with_its_field_and_without_its_secrets() {
    let empty = json!({"source": "data:,"});
    let unit = |unit: Value| ignition(json!({"systemd": {"units": [unit]}}));
    let v2 = |mut parts: Value| {
        parts["ignition"]["version"] = "2.2.0".into();
        ignition(parts)
    };
    let cases = [
        (
            ignition(json!({"ignition": {"version": "3.9.0"}})),
            "config.ignition.version: is \"3.9.0\"",
        ),
        (json!({"config": {"storage": {"files": [1]}}}), "config.ignition.version: must be"),
        (
            ignition(json!({"ignition": {"version": "3.2.0", "config": {"merge": [empty]}}})),
            "config.merge: ",
        ),
        (
            with_file(json!({"path": "/a", "contents": {"source": "https://hunter2@example.com"}})),
            "files[0].contents.source: must be a data: URL",
        ),
        (
            with_file(json!({"path": "/a", "contents": {"source": "data:;base64,hunter2!"}})),
            "source: is not base64",
        ),
        (
            with_file(json!({"path": "/a", "contents": "hunter2"})),
            "files[0].contents: must be a map",
        ),
        (
            with_file(json!({"path": "/a", "contents": empty, "mode": "0644"})),
            "files[0].mode: must be a whole number",
        ),
        (
            with_file(json!({"path": "/a", "contents": empty, "mode": 9999})),
            "files[0].mode: must be from 0",
        ),
        (with_file(json!({"path": "/a", "append": [empty]})), "files[0].append: "),
        (
            with_file(json!({"path": "/a", "contents": empty, "user": {"id": 1, "name": "a"}})),
            "user: has both",
        ),
        (
            with_file(
                json!({"path": "/a", "contents": {"source": "data:,", "verification": {"hash": "sha512-00"}}}),
            ),
            "hash: is not that of",
        ),
        (packed(b"hunter2"), "is not gzip"),
        (file("etc/a", ""), "files[0].path: must start with /"),
        (file("/etc/../../a", ""), "files[0].path: must have no part"),
        (file("/etc/millwright/machine-config/state.json", ""), "is Millwright's own"),
        (file("/etc/millwright", ""), "cannot hold"),
        (unit(json!({"name": "../a.service"})), "units[0].name: "),
        (unit(json!({"name": "a"})), "units[0].name: must end in a type"),
        (
            unit(json!({"name": "a.service", "contents": "[Service]\nhunter2\n"})),
            "contents: line 2 is neither",
        ),
        (
            unit(json!({"name": "a.service", "dropins": [{"name": "../a.conf"}]})),
            "dropins[0].name: ",
        ),
        (ignition(json!({"passwd": {"users": [{"name": "../a"}]}})), "users[0].name: "),
        (
            ignition(json!({"storage": {"disks": [{"device": "sda"}]}})),
            "disks[0].device: must start with /",
        ),
        (v2(json!({"networkd": {"units": [{"name": "a.network"}]}})), "config.networkd: "),
        (
            v2(json!({"storage": {"files": [{"filesystem": "var", "path": "/a"}]}})),
            "files[0].filesystem: must be root",
        ),
        (json!({"extensions": ["usbgard"]}), "spec.extensions[0]: must be one of"),
        (json!({"kernelType": "fast"}), "spec.kernelType: must be one of default, "),
        (json!({"kernelArguments": ["a=\"b"]}), "spec.kernelArguments[0]: has a quote"),
        (json!({"osImageURL": "--reboot"}), "spec.osImageURL: "),
        (
            json!({"config": (0..40).fold(json!(1), |inner, _| json!({"a": inner}))}),
            "is nested more than",
        ),
    ];
    for (given, expected) in cases {
        let why = read(&given).err().unwrap_or_default();
        assert!(why.contains(expected) && !why.contains("hunter2"), "{given}: {why}");
    }
}

#[test]
fn a_field_that_its_version_lacks_is_ignored_with_a_warning() {
    let given =
        ignition(json!({"kernelArguments": {"shouldExist": ["a"]}, "storage": {"file": [1]}}));
    let (config, mut warnings) = Config::read(&spec(&given)).unwrap();
    warnings.sort();
    let ignored =
        |path| format!("spec.config.{path}: is not a field of Ignition 3.2.0, and is ignored");
    assert_eq!(
        (config, warnings),
        (Config::default(), vec![ignored("kernelArguments"), ignored("storage.file")])
    );
}

#[test]
fn a_gzip_bomb_is_refused_quickly() {
    // As much as an object can hold: a gigabyte, unpacked.
    let bomb = packed(&gzip(&vec![0; 1 << 20]).repeat(1000));
    let began = Instant::now();
    assert!(read(&bomb).unwrap_err().contains("larger than 8 MiB"));
    assert!(began.elapsed() < Duration::from_secs(20));
}

/// A config with some of everything, in which a few values are then replaced at random.
#[test]
fn whatever_is_read_is_written_so_that_it_reads_the_same() {
    fn spoil(value: &mut Value, rng: &mut fastrand::Rng) {
        match value {
            _ if rng.u8(..40) == 0 => {
                let junk = [
                    json!(null),
                    json!(-1),
                    json!(""),
                    json!("/x"),
                    json!([]),
                    json!([null]),
                    json!({"name": 1}),
                    json!(true),
                ];
                *value = rng.choice(junk).unwrap_or_default();
            }
            Value::Array(items) => items.iter_mut().for_each(|it| spoil(it, rng)),
            Value::Object(fields) => fields.values_mut().for_each(|it| spoil(it, rng)),
            _ => {}
        }
    }
    let mut read_well = 0;
    for seed in 0..1500 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let filesystem = json!({"device": "/dev/b", "format": "xfs", "mount": {"device": "/dev/b", "format": "xfs"}});
        let mut parts = json!({
            "storage": {
                "files": [{"path": "/a", "mode": 384, "user": {"id": 7}, "contents": {"source": "data:,a"}}],
                "links": [{"path": "/b", "target": "/a"}],
                "disks": [{"device": "/dev/a", "partitions": [{"label": "a", "sizeMiB": 5, "size": 0}]}],
                "filesystems": [filesystem],
            },
            "systemd": {"units": [{"name": "a.service", "enabled": true, "dropins": [{"name": "a.conf", "contents": "[A]\nb=c"}]}]},
            "passwd": {"users": [{"name": "core", "sshAuthorizedKeys": ["b", "a"], "groups": ["wheel"]}]},
            "kernelArguments": {"shouldExist": ["a b"], "shouldNotExist": ["c"]},
        });
        parts.as_object_mut().unwrap().values_mut().for_each(|it| spoil(it, &mut rng));
        parts["ignition"] = json!({"version": rng.choice(["2.2.0", "3.0.0", "3.3.0", "3.5.0"])});
        let Ok(config) = read(&ignition(parts.clone())) else { continue };
        let (again, warnings) = Config::read(&config.to_spec())
            .unwrap_or_else(|why| panic!("seed {seed}: {why}: {parts}"));
        assert_eq!((again.digest(), warnings), (config.digest(), vec![]), "seed {seed}: {parts}");
        read_well += 1;
    }
    assert!((300..1400).contains(&read_well), "{read_well}");
}

#[test]
fn the_version_served_is_the_best_that_is_accepted_and_can_say_it_all() {
    let served = |given: &Value, accept: &str| {
        let rendered = Source::new(MachineConfig::new("r", read(given).unwrap().to_spec()));
        let served = serve::ignition(
            &rendered,
            serve::Supply::default(),
            &accept.replace('@', &format!("{};version=", serve::MEDIA_TYPE)),
        );
        served.map_or_else(|why| why, |it| it["ignition"]["version"].as_str().unwrap().into())
    };
    let plain = file("/a", "a");
    let luks = ignition(
        json!({"ignition": {"version": "3.4.0"}, "storage": {"luks": [{"name": "a", "device": "/dev/a", "discard": true}]}}),
    );
    for (given, accept, expected) in [
        (&plain, "", "3.2.0"),
        (&plain, "@3.0.0, */*;q=0.1", "3.0.0"),
        (&plain, "@2.4.0, @1;q=0.5", "2.2.0"),
        (&plain, "@3.1.0;q=0.5, @3.4.0-experimental", "3.3.0"),
        (&plain, "@3.7.0", "3.5.0"),
        (&plain, "@4.0.0, */*", "Ignition \"4.0.0\" is not served"),
        (&luks, "*/*", "3.4.0"),
        (
            &luks,
            "@3.3.0, */*;q=0.1",
            "r has storage.luks[0].discard, which cannot be said in Ignition 3.3.0",
        ),
        (&luks, "@2.2.0", "r has storage.luks, which cannot be said in Ignition 2.2.0"),
        (&luks, "@3.1.0, @3.5.0;q=0.1", "3.5.0"),
    ] {
        assert!(served(given, accept).starts_with(expected), "{accept}: {}", served(given, accept));
    }
}
