//! The webhook's decisions, with the verdicts of a provider built as real ones are.

use std::{collections::BTreeMap, sync::Arc};

use actuator_api::{
    Context, Description, Problems, SecretPurpose, SecretRef, Spec,
    spec::{self, SecretName},
};
use machine_api::names::{ATTEMPT, CLUSTER_ID};
use machine_plan::{
    admission::{Observed, Request, Response, Stage, Step, Verdicts, next},
    record::{Home, Record},
    routing::{Cluster, Provider},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::patched;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Server {
    cores: i32,
    threads: i32,
    spot: bool,
    network: String,
    subnet: String,
    boot: Disk,
    disks: Vec<Disk>,
    tags: BTreeMap<String, String>,
    secret: Option<SecretName>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct Disk {
    size: i32,
    class: String,
}

impl Spec for Server {
    const KINDS: &'static [&'static str] = &["Server"];
    const API_VERSIONS: &'static [&'static str] = &["v1"];

    fn apply_defaults(&mut self, context: &Context) {
        self.cores = if self.cores == 0 { 2 } else { self.cores };
        self.threads = if self.threads == 0 { self.cores } else { self.threads };
        if self.network.is_empty() && self.subnet.is_empty() {
            (self.network, self.subnet) = (context.cluster_id.to_string(), "workers".into());
        }
        for disk in self.disks.iter_mut().chain([&mut self.boot]).filter(|disk| disk.size == 0) {
            disk.size = 10;
        }
        self.tags.entry("a/b~c".into()).or_insert_with(|| "d".into());
    }

    fn choose_written_defaults(&mut self, _: &Context) {
        if self.threads == self.cores {
            self.threads = 0;
        }
    }

    fn check(&self, _: &Context, problems: &mut Problems) {
        if self.cores < 0 {
            problems.error("cores", "is negative");
        }
    }

    fn secrets(&self) -> Vec<SecretRef> {
        self.secret.iter().filter_map(|s| s.used_for(SecretPurpose::Credentials)).collect()
    }
}

pub struct World {
    providers: Vec<Provider>,
    cluster: Result<Cluster, &'static str>,
    /// Why `Validate` fails.
    failure: Option<&'static str>,
    pub calls: usize,
}

impl Default for World {
    fn default() -> Self {
        let description = Description { kinds: vec!["Server".into()], ..Default::default() };
        let description = Some(Arc::new(description));
        let provider = Provider { url: "unix:///p".into(), description, down: None, reconnects: 1 };
        Self { providers: vec![provider], cluster: Ok(Cluster::default()), failure: None, calls: 0 }
    }
}

pub fn review(old: Option<&Value>, new: &Value) -> Value {
    let request = json!({
        "uid": "u",
        "kind": {"group": "machine.openshift.io", "kind": new["kind"]},
        "operation": if old.is_some() { "UPDATE" } else { "CREATE" },
        "namespace": "ns",
        "object": new,
        "oldObject": old,
    });
    json!({"apiVersion": "admission.k8s.io/v1", "request": request})
}

pub fn decode(review: &Value) -> Result<Request, String> {
    Request::decode(review.to_string().as_bytes())
}

impl World {
    pub fn respond(&mut self, stage: Stage, request: &Request) -> Response {
        let mut verdicts = Verdicts::new();
        for _ in 0..4 {
            let cluster = self.cluster.as_ref().map_err(|why| *why);
            let seen = Observed { providers: &self.providers, cluster, verdicts: &verdicts };
            match next(stage, request, seen) {
                Step::Respond(response) => return response,
                Step::Validate { key, spec, context, .. } => {
                    self.calls += 1;
                    let verdict = Arc::new(spec::validate::<Server>(spec.as_str(), &context));
                    verdicts.insert(key, self.failure.map_or(Ok(verdict), |why| Err(why.into())));
                }
            }
        }
        panic!("more than three questions");
    }

    /// Both stages, as the API server runs them. Gives the object that it would store.
    pub fn write(&mut self, old: Option<&Value>, new: &Value) -> (Value, Response) {
        let request = |new: &Value| decode(&review(old, new)).expect("a request");
        let Response { errors, warnings, patch } = self.respond(Stage::Mutate, &request(new));
        assert_eq!((errors, warnings), (vec![], vec![]));
        let patch: json_patch::Patch = serde_json::from_value(patch.into()).expect("a patch");
        let mut stored = new.clone();
        json_patch::patch(&mut stored, &patch).expect("a patch that applies");
        let response = self.respond(Stage::Validate, &request(&stored));
        assert!(response.patch.is_empty());
        (stored, response)
    }
}

pub fn machine(mut fields: Value) -> Value {
    fields.as_object_mut().expect("fields").entry("kind").or_insert("Server".into());
    json!({
        "kind": "Machine",
        "metadata": {"name": "m", "labels": {CLUSTER_ID: "c"}},
        "spec": {"providerSpec": {"value": fields}},
    })
}

pub fn set(fields: Value) -> Value {
    let spec = json!({"selector": {"matchLabels": {CLUSTER_ID: "c"}}, "template": machine(fields)});
    json!({"kind": "MachineSet", "metadata": {"name": "s"}, "spec": spec})
}

pub fn provider_spec(object: &Value) -> &Value {
    &object.pointer("/spec/template").unwrap_or(object)["spec"]["providerSpec"]["value"]
}

fn create(new: &Value) -> (Value, Response) {
    World::default().write(None, new)
}

fn update(old: &Value, patch: Value) -> Response {
    World::default().write(Some(old), &patched(old, &patch)).1
}

#[track_caller]
fn assert_only(remarks: &[String], start: &str) {
    assert!(matches!(remarks, [only] if only.starts_with(start)), "{remarks:?} is not {start:?}");
}

fn deleting(machine: &Value) -> Value {
    let metadata = json!({"deletionTimestamp": "2030-01-01T00:00:00Z", "finalizers": ["a", "b"]});
    patched(machine, &json!({"metadata": metadata}))
}

#[test]
fn defaults_are_added_beside_what_was_written_but_not_inside_a_templates_lists() {
    let written = json!({"BOOT": {"class": "ssd"}, "disks": [{"class": "hdd"}], "corse": 4});
    for (object, root, disk) in [
        (machine(written.clone()), "spec", json!({"class": "hdd", "size": 10})),
        (set(written), "spec.template.spec", json!({"class": "hdd"})),
    ] {
        let filled = json!({
            "kind": "Server", "cores": 2, "network": "c", "subnet": "workers",
            "BOOT": {"class": "ssd", "size": 10}, "disks": [disk], "corse": 4,
            "tags": {"a/b~c": "d"},
        });
        let (stored, response) = create(&object);
        assert_eq!((provider_spec(&stored), &*response.errors), (&filled, &[][..]));
        let hint = format!("{root}.providerSpec.value.corse: unknown field; did you mean cores?");
        assert_eq!(response.warnings, [hint]);
    }
}

#[test]
fn no_defaults_are_added_where_some_of_them_would_change_the_meaning() {
    let written = set(json!({"network": ""}));
    assert_eq!(create(&written), (written, Response::default()));
}

#[test]
fn a_machines_empty_values_get_defaults_as_absent_ones_do() {
    let from_go = machine(json!({"cores": 0, "network": "", "boot": {"size": 0}, "tags": null}));
    assert_eq!(create(&from_go), create(&machine(json!({}))));
}

fn owned_by(kind: &str, machine: &Value) -> Value {
    let owner =
        json!({"apiVersion": "v", "kind": kind, "name": "o", "uid": "u", "controller": true});
    patched(machine, &json!({"metadata": {"ownerReferences": [owner]}}))
}

#[test]
fn a_machine_of_any_owner_but_a_set_reads_as_an_ownerless_one() {
    let ownerless = machine(json!({}));
    for kind in ["ControlPlaneMachineSet", "Other"] {
        let stored = create(&owned_by(kind, &ownerless)).0;
        assert_eq!(provider_spec(&stored), provider_spec(&create(&ownerless).0), "{kind}");
        assert_eq!(provider_spec(&stored)["cores"], 2);
    }
}

#[test]
fn on_openshift_a_machines_defaults_do_not_depend_on_its_label() {
    let status = json!({"status": {"platformStatus": {"type": "AWS"}}});
    let of_openshift = BTreeMap::from([("infrastructure".into(), status.to_string())]);
    for (documents, network) in [(of_openshift, "infra"), (BTreeMap::new(), "c")] {
        let cluster = Ok(Cluster::new(Some("infra".into()), documents));
        let (stored, _) = World { cluster, ..World::default() }.write(None, &machine(json!({})));
        assert_eq!(provider_spec(&stored)["network"], network);
    }
}

#[test]
fn the_control_planes_operator_gets_its_defaults_or_an_error() {
    let user = "system:serviceaccount:openshift-machine-api:control-plane-machine-set-operator";
    let unlabelled = patched(&machine(json!({})), &json!({"metadata": {"labels": null}}));
    for (mut world, written, why) in [
        (World { failure: Some("too slow"), ..World::default() }, machine(json!({})), "too slow"),
        (World { cluster: Err("not read"), ..World::default() }, unlabelled, "not read"),
    ] {
        let by_operator = json!({"request": {"userInfo": {"username": user}}});
        let request = decode(&patched(&review(None, &written), &by_operator)).expect("a request");
        let errors = world.respond(Stage::Mutate, &request).errors;
        assert_only(&errors, "its defaults cannot be filled in.");
        assert!(errors[0].contains(why), "{errors:?}");
    }
}

#[test]
fn a_replace_keeps_the_defaults_that_an_earlier_release_wrote_down() {
    let deployment = |fields| patched(&set(fields), &json!({"kind": "MachineDeployment"}));
    let manifest = deployment(json!({}));
    let with = |fields| patched(&create(&manifest).0, &deployment(fields));
    let replace = |old: &Value| World::default().write(Some(old), &manifest).0;

    let stored = with(json!({"apiVersion": "v1", "threads": 2}));
    assert_eq!(replace(&stored), stored);
    // To drop a value of the user's own, or a misspelt field, is an edit.
    assert_eq!(replace(&with(json!({"threads": 1}))), manifest);
    assert_eq!(replace(&with(json!({"corse": 1}))), manifest);
}

#[test]
fn copies_and_other_apis_machines_get_no_defaults() {
    let owner = json!({"apiVersion": "v", "kind": "MachineSet", "name": "s", "uid": "u", "controller": true});
    for mark in [
        json!({"metadata": {"ownerReferences": [owner]}}),
        json!({"spec": {"providerID": "cloud://1"}}),
        json!({"spec": {"authoritativeAPI": "ClusterAPI"}}),
    ] {
        let written = patched(&machine(json!({})), &mark);
        assert_eq!(create(&written), (written, Response::default()));
    }
}

#[test]
fn defaults_need_a_cluster_id_from_the_label_or_the_infrastructure() {
    let written = patched(&machine(json!({})), &json!({"metadata": {"labels": null}}));
    let (stored, response) = create(&written);
    assert_eq!(stored, written);
    assert_only(&response.warnings, &format!("The label {CLUSTER_ID} is missing"));

    let cluster = Ok(Cluster::new(Some("infra".into()), BTreeMap::new()));
    let (stored, _) = World { cluster, ..World::default() }.write(None, &written);
    assert_eq!(provider_spec(&stored)["network"], "infra");
}

#[test]
fn an_edit_gets_no_defaults() {
    let (old, new) = (machine(json!({})), machine(json!({"cores": 8})));
    assert_eq!(World::default().write(Some(&old), &new), (new, Response::default()));
}

#[test]
fn errors_are_refused_with_their_whole_paths() {
    let bad = json!({"cores": -1, "disks": [{"size": "big"}]});
    for (object, root) in [(machine(bad.clone()), "spec"), (set(bad), "spec.template.spec")] {
        let errors = create(&object).1.errors;
        let paths: Vec<_> = errors.iter().filter_map(|error| error.split(": ").next()).collect();
        let path = |field| format!("{root}.providerSpec.value.{field}");
        assert_eq!(paths, ["disks[0].size", "cores"].map(path));
    }
    let foreign = machine(json!({"secret": {"name": "s", "namespace": "other"}}));
    assert_only(&create(&foreign).1.errors, "spec.providerSpec.value: Secret other/s is not in");
    let none = update(&machine(json!({})), json!({"spec": {"providerSpec": null}}));
    assert_eq!(none.errors, ["spec.providerSpec.value: is required"]);
}

#[test]
fn an_edited_kind_is_judged_by_the_provider_that_has_the_instance() {
    let home = Home { kind: "Server".into(), cluster: "c".into(), secrets: Vec::new() };
    let record = Record { home: Some(home), ..Record::default() }.encode();
    let old =
        patched(&machine(json!({})), &json!({"metadata": {"annotations": {ATTEMPT: record}}}));
    let errors = update(&old, machine(json!({"kind": "Other"}))).errors;
    assert_only(&errors, "spec.providerSpec.value.kind: is \"Other\"");
}

#[test]
fn errors_only_warn_where_a_refusal_could_strand_an_instance() {
    let bad = machine(json!({"cores": -1}));
    let restored = create(&patched(&bad, &json!({"spec": {"providerID": "cloud://1"}}))).1;
    for response in [restored, update(&deleting(&machine(json!({}))), bad.clone())] {
        assert!(response.errors.is_empty(), "{response:?}");
        assert_only(&response.warnings, "spec.providerSpec.value.cores: is negative");
    }
    let running = patched(&machine(json!({})), &json!({"spec": {"providerID": "cloud://1"}}));
    assert_only(&update(&running, bad).errors, "spec.providerSpec.value.cores");
}

#[test]
fn a_spec_that_cannot_be_checked_is_admitted_as_it_is_with_a_warning() {
    let mut down = World::default();
    down.providers[0].down = Some("connection refused".into());
    for (mut world, kind, why, calls) in [
        (down, "Server", "connection refused", 0),
        (World { failure: Some("too slow"), ..World::default() }, "Server", "too slow", 2),
        (World { cluster: Err("forbidden"), ..World::default() }, "Server", "forbidden", 0),
        (World::default(), "Other", "No provider serves Other", 0),
    ] {
        let written = machine(json!({"kind": kind, "cores": -1}));
        let (stored, response) = world.write(None, &written);
        assert_eq!((stored, &*response.errors, world.calls), (written, &[][..], calls));
        assert_only(&response.warnings, "spec.providerSpec.value: was not checked.");
        assert!(response.warnings[0].contains(why), "{response:?}");
    }
}

#[test]
fn a_selector_must_be_valid_match_its_template_and_stay() {
    let good = set(json!({}));
    let expression = |operator| json!({"matchExpressions": [{"key": "a", "operator": operator}]});
    for (selector, start) in [
        (expression("Near"), "spec.selector.matchExpressions: "),
        (expression("Exists"), "spec.template.metadata.labels: do not match"),
        (json!({"matchLabels": {"a b": "c"}}), "spec.selector: "),
        (json!(null), "spec.selector: is empty"),
    ] {
        assert_only(
            &create(&patched(&good, &json!({"spec": {"selector": selector}}))).1.errors,
            start,
        );
    }
    let narrowed = update(&good, json!({"spec": {"selector": expression("DoesNotExist")}}));
    assert_only(&narrowed.errors, "spec.selector: cannot be changed");
    let respelt = update(&good, json!({"spec": {"selector": {"matchExpressions": []}}}));
    assert_eq!(respelt, Response::default());

    let stray = json!({"spec": {"template": {"metadata": {"labels": {CLUSTER_ID: "d"}}}}});
    assert_only(&update(&good, stray.clone()).errors, "spec.template.metadata.labels: ");
    let scaled = update(&patched(&good, &stray), json!({"spec": {"replicas": 0}}));
    assert_eq!(scaled, Response::default());
}

#[test]
fn a_deployment_is_defaulted_and_checked_as_a_set_is_and_so_is_its_strategy() {
    let deployment = |fields| patched(&set(fields), &json!({"kind": "MachineDeployment"}));
    let (good, response) = create(&deployment(json!({})));
    assert_eq!((&provider_spec(&good)["cores"], response), (&json!(2), Response::default()));
    let errors = create(&deployment(json!({"cores": -1}))).1.errors;
    assert_only(&errors, "spec.template.spec.providerSpec.value.cores: is negative");

    let frozen = json!({"strategy": {"rollingUpdate": {"maxSurge": 0}}});
    let stray = json!({"template": {"metadata": {"labels": {CLUSTER_ID: "d"}}}});
    for (spec, start) in [
        (frozen, "spec.strategy.rollingUpdate: maxSurge and maxUnavailable are both 0"),
        (stray, "spec.template.metadata.labels: do not match"),
        (json!({"progressDeadlineSeconds": 0}), "spec.progressDeadlineSeconds: is 0"),
    ] {
        let faulty = patched(&good, &json!({"spec": spec}));
        assert_only(&create(&faulty).1.errors, start);
        assert_only(&update(&good, json!({"spec": spec})).errors, start);
        assert_eq!(update(&faulty, json!({"spec": {"replicas": 0}})), Response::default());
    }
    let narrowed = update(&good, json!({"spec": {"selector": {"matchLabels": {"a": "b"}}}}));
    assert_only(&narrowed.errors, "spec.selector: cannot be changed");
}

#[test]
fn a_deployments_set_gets_no_defaults_and_may_be_narrowed_by_the_hash_alone() {
    let owner = json!({
        "apiVersion": "v1", "kind": "MachineDeployment", "name": "d", "uid": "d", "controller": true,
    });
    let owned = patched(&set(json!({})), &json!({"metadata": {"ownerReferences": [owner]}}));
    assert_eq!(create(&owned).0, owned);
    let without = |key: &str| {
        let term = json!({"key": key, "operator": "DoesNotExist"});
        json!({"spec": {"selector": {"matchExpressions": [term]}}})
    };
    assert_eq!(update(&owned, without("millwright.dev/template-hash")), Response::default());
    assert_only(&update(&owned, without("other")).errors, "spec.selector: cannot be changed");
    let ownerless = update(&set(json!({})), without("millwright.dev/template-hash"));
    assert_only(&ownerless.errors, "spec.selector: cannot be changed");
}

#[test]
fn during_deletion_hooks_can_only_be_removed() {
    let hook = |name: &str, owner: &str| json!({"name": name, "owner": owner});
    for list in ["preDrain", "preTerminate"] {
        let hooks = |hooks: &[Value]| json!({"spec": {"lifecycleHooks": {list: hooks}}});
        let (one, two) = (hook("One", "me"), hook("Two", "me"));
        let live = patched(&machine(json!({})), &hooks(&[one.clone(), two.clone()]));
        for late in [hook("Three", "me"), hook("Two", "you")] {
            let edit = hooks(&[one.clone(), late]);
            assert_eq!(update(&live, edit.clone()), Response::default());
            let errors = update(&deleting(&live), edit).errors;
            assert_only(&errors, &format!("spec.lifecycleHooks.{list}[1]: "));
        }
        for kept in [&[][..], std::slice::from_ref(&two), &[two.clone(), one]] {
            assert_eq!(update(&deleting(&live), hooks(kept)), Response::default());
        }
    }
}

#[test]
fn other_requests_pass_untouched() {
    let bad = review(None, &machine(json!({"cores": -1})));
    for other in [
        json!({"operation": "DELETE"}),
        json!({"subResource": "status"}),
        json!({"kind": {"kind": "Scale"}}),
        json!({"kind": {"group": "cluster.x-k8s.io"}}),
    ] {
        let request = decode(&patched(&bad, &json!({"request": other}))).expect("a request");
        assert_eq!(World::default().respond(Stage::Validate, &request), Response::default());
    }
}

#[test]
fn an_unreadable_object_can_still_be_mended() {
    let old = patched(&set(json!({})), &json!({"spec": {"deletePolicy": "Ugliest"}}));
    let response = update(&old, json!({"spec": {"deletePolicy": "Oldest"}}));
    assert!(response.errors.is_empty());
    assert_only(&response.warnings, "the object cannot be read, and was not checked: ");
}

#[test]
fn remarks_are_few_and_fit_in_a_header() {
    let fields = (0..25).map(|n| (format!("bad\n{n}{}", "x".repeat(2000)), json!(1)));
    let written = machine(Value::Object(fields.collect()));
    let request = decode(&review(None, &written)).expect("a request");
    let reply = World::default().respond(Stage::Validate, &request).encode(&request);
    let warnings: Vec<String> = crate::object(reply["response"]["warnings"].clone());
    assert_eq!((warnings.len(), &*warnings[20]), (21, "and 5 more warnings"));
    assert!(warnings.iter().all(|warning| warning.len() <= 1000 && !warning.contains('\n')));
}

#[test]
fn a_replace_keeps_what_the_controller_stored_and_a_removed_finalizer_stays_removed() {
    use machine_api::{fence::PROGRESS, names};
    let (manifest, _) = create(&machine(json!({})));
    let record = r#"{"uid":"a","number":1,"state":{"settled":{}}}"#;
    let own = json!({
        "metadata": {"finalizers": [names::FINALIZER], "annotations": {names::ATTEMPT: record, PROGRESS: "{}"}},
        "spec": {"providerID": "cloud:///1"},
    });
    let old = patched(&patched(&manifest, &own), &json!({"metadata": {"uid": "a"}}));
    assert_eq!(World::default().write(Some(&old), &manifest).0, patched(&manifest, &own));

    let freed = patched(&old, &json!({"metadata": {"finalizers": null}}));
    assert_eq!(World::default().write(Some(&old), &freed).0, freed);
}

#[test]
fn a_set_that_was_taken_over_can_be_replaced_with_its_first_manifest() {
    let (manifest, _) = create(&set(json!({})));
    let owner = json!({"apiVersion": "v1beta1", "kind": "MachineDeployment", "name": "d", "uid": "d", "controller": true});
    let hash = json!({machine_api::deployment::TEMPLATE_HASH: "h"});
    let narrowed = json!({
        "metadata": {"ownerReferences": [owner]},
        "spec": {"selector": {"matchLabels": hash}, "template": {"metadata": {"labels": hash}}},
    });
    let (_, response) = World::default().write(Some(&patched(&manifest, &narrowed)), &manifest);
    assert_eq!(response.errors, [""; 0]);
}

#[test]
fn a_replace_gets_nothing_back_from_an_oversized_spec_or_under_an_endless_path() {
    let restored = |key: &str, padding: usize| {
        let spec = |inner| json!({"network": "n".repeat(padding), key: inner});
        let (old, new) = (machine(spec(json!({"size": 10}))), machine(spec(json!({}))));
        let mut world = World::default();
        let request = decode(&review(Some(&old), &new)).unwrap();
        let patch = world.respond(Stage::Mutate, &request).patch;
        (patch.iter().any(|it| it["path"].as_str().unwrap().contains(key)), world.calls)
    };
    assert!(restored("boot", 1).0);
    assert_eq!(restored("boot", 64 * 1024), (false, 0));
    assert!(restored("other", 1).0);
    assert!(!restored(&"k".repeat(600), 1).0);
}
