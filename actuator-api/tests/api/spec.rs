//! Reading a providerSpec that has a field of every sort.

use std::collections::BTreeMap;

use actuator_api::*;
use fastrand::Rng;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Rich {
    region: String,
    instance_type: String,
    #[serde(rename = "memoryMiB")]
    memory_mib: Option<i64>,
    cores: i32,
    priority: u8,
    public_ip: Option<bool>,
    tenancy: Option<Tenancy>,
    zone: Option<IntOrString>,
    disks: Vec<Disk>,
    tags: BTreeMap<String, String>,
    retries: Vec<GoDuration>,
    credentials_secret: Option<Named>,
    #[serde(flatten)]
    shared: Shared,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct Disk {
    size: u32,
    timeout: Option<GoDuration>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct Shared {
    grace: Option<GoDuration>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Named {
    name: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
enum Tenancy {
    Shared,
    /// A comment gives a variant a schema of another shape.
    Dedicated,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
enum IntOrString {
    Int(i32),
    Text(String),
}

impl Spec for Rich {
    const KINDS: &[&str] = &["Rich", "OldRich"];
    const API_VERSIONS: &[&str] = &["test/v2", "test/v1"];

    fn apply_defaults(&mut self, _: &Context) {
        self.memory_mib.get_or_insert(512);
    }

    fn check(&self, _: &Context, problems: &mut Problems) {
        if self.region.is_empty() {
            problems.error("region", "is required");
        }
        for (index, _) in self.disks.iter().enumerate().filter(|(_, disk)| disk.size == 0) {
            problems.error(format!("disks[{index}].size"), "is required");
        }
    }

    fn secrets(&self) -> Vec<SecretRef> {
        let named = self.credentials_secret.iter();
        named.map(|secret| SecretRef::new(&secret.name, SecretPurpose::Credentials)).collect()
    }

    fn account(&self) -> String {
        self.region.clone()
    }
}

fn read_text(json: &str) -> (Rich, Vec<String>) {
    let (spec, problems) = spec::read(json, &Context::default());
    (spec, problems.iter().map(|p| format!("{} {}: {}", p.severity, p.path, p.message)).collect())
}

/// Reads a valid spec with these fields added.
fn read(fields: Value) -> (Rich, Vec<String>) {
    let mut spec = json!({"kind": "Rich", "region": "east"});
    spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    read_text(&spec.to_string())
}

fn validate(spec: &Value) -> Validation {
    spec::validate::<Rich>(&spec.to_string(), &Context::default())
}

fn full() -> Value {
    json!({
        "apiVersion": "test/v2", "kind": "Rich", "region": "east", "instanceType": "small",
        "memoryMiB": 2048, "cores": -2, "priority": 255, "publicIp": false, "tenancy": "Dedicated",
        "zone": 1, "disks": [{"size": 1, "timeout": "1m30s"}, {"size": 2}],
        "tags": {"Team": "a", "team": "b"}, "retries": ["1s"], "credentialsSecret": {"name": "c"},
        "grace": "5s",
    })
}

#[test]
fn a_full_spec_loses_nothing() {
    let validation = validate(&full());
    assert_eq!(validation.problems, Problems::default());
    assert_eq!(validation.defaulted_spec_json.parse::<Value>().unwrap(), full());
}

#[test]
fn what_go_takes_is_taken_in_silence() {
    let (spec, problems) = read(json!({
        "kind": "OldRich", "apiVersion": "test/v1", "metadata": {"creationTimestamp": null},
        "publicIP": true, "tenancy": "", "zone": "1", "cores": 2.0, "tags": {"a": null},
        "disks": null, "removed": null,
    }));
    assert_eq!(problems, [""; 0]);
    assert_eq!((spec.public_ip, spec.tenancy, spec.cores), (Some(true), None, 2));
    assert_eq!((spec.zone, spec.memory_mib), (Some(IntOrString::Text("1".into())), Some(512)));
    assert_eq!(json!(spec.tags), json!({"a": ""}));
}

#[test]
fn of_two_spellings_the_later_in_the_api_servers_order_counts() {
    let (spec, problems) = read_text(r#"{"region": "b", "Region": "a", "Kind": "Rich"}"#);
    assert_eq!(spec.region, "b");
    assert_eq!(problems, ["warning region: is also given in another letter case; this one counts"]);
    assert_eq!(spec::kind_of(r#"{"Kind": "Rich", "kind": null}"#).as_deref(), Some("Rich"));
}

#[test]
fn each_mistake_is_named_once_with_the_way_out() {
    for (fields, problem) in [
        (
            json!({"instanceTyp": 1}),
            "warning instanceTyp: unknown field; did you mean instanceType?",
        ),
        (json!({"memoryMB": 1}), "warning memoryMB: unknown field; did you mean memoryMiB?"),
        (json!({"flavour": 1}), "warning flavour: unknown field"),
        (
            json!({"disks": [{"size": 1, "sise": 1}]}),
            "warning disks[0].sise: unknown field; did you mean size?",
        ),
        (json!({"apiVersion": "v9"}), r#"warning apiVersion: "v9" is unknown; read as test/v2"#),
        (json!({"kind": null}), "warning kind: is missing; set it to Rich"),
        (json!({"kind": "Poor"}), r#"error kind: is "Poor"; this provider serves Rich"#),
        (
            json!({"region": null, "Region": 1}),
            "error Region: expected a string, found 1; put it in quotes",
        ),
        (
            json!({"cores": "2"}),
            r#"error cores: expected a whole number, found "2"; remove the quotes"#,
        ),
        (json!({"cores": 1.5}), "error cores: expected a whole number, found 1.5"),
        (
            json!({"cores": 1u64 << 31}),
            "error cores: is 2147483648; the most allowed is 2147483647",
        ),
        (json!({"priority": 256}), "error priority: is 256; the most allowed is 255"),
        (json!({"disks": [{"size": -1}]}), "error disks[0].size: is -1; the least allowed is 0"),
        (json!({"disks": {}}), "error disks: expected a list, found an object"),
        (json!({"zone": []}), "error zone: expected a whole number or a string, found a list"),
        (
            json!({"tags": {"a": true}}),
            "error tags.a: expected a string, found true; put it in quotes",
        ),
        (
            json!({"tenancy": "shared"}),
            r#"error tenancy: "shared" is not one of Shared, Dedicated; did you mean Shared?"#,
        ),
        (
            json!({"grace": "soon"}),
            r#"error grace: "soon" is not a duration such as 30s, 5m or 1h30m"#,
        ),
        (json!({"credentialsSecret": {}}), "error credentialsSecret.name: is required"),
        (
            json!({"credentialsSecret": {"name": []}}),
            "error credentialsSecret.name: expected a string, found a list",
        ),
    ] {
        assert_eq!(read(fields).1, [problem]);
    }
}

#[test]
fn paths_count_the_items_that_were_left_out() {
    let (spec, problems) = read(json!({
        "Disks": [null, "big", {"size": 1, "timeout": "x"}, {}],
        "retries": [1, "a", "1s", "b"],
    }));
    let mut paths: Vec<&str> = problems.iter().filter_map(|p| p.split([' ', ':']).nth(1)).collect();
    paths.sort();
    assert_eq!(
        paths,
        ["Disks[1]", "disks[2].timeout", "disks[3].size", "retries[0]", "retries[1]", "retries[3]"]
    );
    assert_eq!(json!(spec.retries), json!(["1s"]));
}

#[test]
fn a_broken_spec_still_names_its_account_and_secrets() {
    let mut spec = full();
    spec["cores"] = json!("many");
    spec["grace"] = json!("soon");
    spec["retries"] = json!(vec!["never"; 500]);
    spec["disks"] = json!(vec![1; 5000]);
    let validation = validate(&spec);
    assert_eq!((&*validation.account, &*validation.secrets[0].name), ("east", "c"));
    let error = validation.problems.as_error().unwrap();
    assert!(error.message.len() < 4096 && error.message.ends_with(" more"), "{error}");
}

#[test]
fn what_is_no_spec_gets_one_error() {
    let padded = |bytes: usize| {
        r#"{"kind": "Rich", "region": "east"}"#.to_string() + &" ".repeat(bytes - 34)
    };
    assert_eq!(read_text(&padded(65536)).1, [""; 0]);
    for (json, why) in [
        (padded(65537), "is 65537 bytes; the limit is 65536"),
        ("{\"a\":".repeat(10_000), "is not JSON of at most 127 levels"),
        (String::new(), "is not JSON"),
        ("[]".into(), "expected an object, found a list"),
    ] {
        let problems = read_text(&json).1;
        assert!(matches!(&problems[..], [only] if only.contains(why)), "{problems:?}");
    }
}

#[test]
fn other_documents_are_decoded_by_the_same_rules() {
    let mut problems = Problems::default();
    let disk: Disk = spec::decode(json!({"SIZE": 3, "timeout": "x"}), &mut problems);
    assert_eq!(disk, Disk { size: 3, timeout: None });
    assert_eq!(problems.iter().map(|problem| &problem.path).collect::<Vec<_>>(), ["timeout"]);
}

/// Replaces some parts of `value` with others that mostly do not belong there.
fn damage(value: &mut Value, random: &mut Rng) {
    let junk = json!([null, true, -1, 300, 0.5, 1e300, u64::MAX, "", "x", "2s", [], {}, [null, "x", {}], {"size": "x"}]);
    let parts: Vec<&mut Value> = match value {
        Value::Object(fields) => fields.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        _ => Vec::new(),
    };
    for part in parts {
        match random.u8(..6) {
            0 => *part = random.choice(junk.as_array().unwrap()).unwrap().clone(),
            _ => damage(part, random),
        }
    }
}

/// Changes the case of field names and adds null fields. A map's keys are data, and stay.
fn respell(value: &Value, random: &mut Rng) -> Value {
    match value {
        Value::Array(items) => items.iter().map(|item| respell(item, random)).collect(),
        Value::Object(fields) => {
            let mut respelt = json!({"timeout": null, "REGION": null, "unheardOf": null});
            for (key, field) in fields {
                let field = if key == "tags" { field.clone() } else { respell(field, random) };
                let flip = |c: char| {
                    if random.bool() { c.to_ascii_uppercase() } else { c.to_ascii_lowercase() }
                };
                respelt[key.chars().map(flip).collect::<String>()] = field;
            }
            respelt
        }
        scalar => scalar.clone(),
    }
}

fn damaged_specs() -> impl Iterator<Item = Value> {
    (0..500).map(|seed| {
        let mut spec = full();
        damage(&mut spec, &mut Rng::with_seed(seed));
        spec
    })
}

#[test]
fn letter_case_and_nulls_change_nothing() {
    let verdict = |spec: &Value| {
        let Validation { problems, defaulted_spec_json, .. } = validate(spec);
        let mut paths: Vec<_> =
            problems.iter().map(|p| (p.path.to_lowercase(), p.severity)).collect();
        paths.sort();
        (paths, defaulted_spec_json)
    };
    let mut random = Rng::with_seed(1);
    for spec in damaged_specs() {
        let respelt = respell(&spec, &mut random);
        assert_eq!(verdict(&respelt), verdict(&spec), "{respelt}");
    }
}

#[test]
fn a_defaulted_spec_validates_to_itself() {
    for spec in damaged_specs() {
        let once = validate(&spec).defaulted_spec_json;
        let twice = validate(&once.parse().unwrap());
        assert_eq!(twice.defaulted_spec_json, once);
        assert!(twice.problems.iter().all(|problem| problem.message == "is required"), "{spec}");
    }
}

#[test]
fn damage_to_one_field_never_loses_another() {
    for spec in damaged_specs() {
        let defaulted: Value = validate(&spec).defaulted_spec_json.parse().unwrap();
        for (key, field) in full().as_object().unwrap() {
            assert!(spec[key] != *field || defaulted[key] == *field, "{key} of {spec}");
        }
    }
}

#[test]
fn null_is_the_empty_string_also_in_a_map_of_text() {
    let map: std::collections::BTreeMap<String, spec::Text> =
        spec::decode(json!({"a": null, "b": 1}), &mut Problems::default());
    assert_eq!(json!(map), json!({"a": "", "b": "1"}));
}

#[test]
fn a_verdict_stays_small_whatever_the_spec() {
    let problems = validate(&json!({"kind": "Rich", "disks": vec![0; 5000], "x": 1})).problems;
    let errors: Vec<_> = problems.of(Severity::Error).map(|it| it.message.as_str()).collect();
    assert_eq!((errors.len(), errors[100]), (101, "has 4901 more errors"));
    assert_eq!(problems.of(Severity::Warning).count(), 1);

    let problems = validate(&json!({"tags": {"é".repeat(9000): []}})).problems;
    assert_eq!(problems.iter().map(|problem| problem.path.len()).max(), Some(511));
}
