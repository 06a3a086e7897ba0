//! Edits that reach existing Machines, and replace none.

use std::sync::Arc;

use kube::{Resource, ResourceExt};
use machine_api::{
    DeletePolicy, Machine,
    deployment::{BEFORE_EDIT, CHANGE_CAUSE, OWN_DELETE_POLICY},
    names::DRAIN_TIMEOUT,
};
use machine_plan::{
    deployment::{self, Progress},
    machine::propagation::{ANNOTATION, LEDGER},
};
use serde_json::{Value, json};

use super::{
    custody::{WAYS, delete_set, replace_set, taken_over},
    site::{BAD, Site, image},
};
use crate::{patched, seeds};

fn propagate(site: &mut Site, words: impl Into<Value>) {
    site.patch(&json!({"metadata": {"annotations": {ANNOTATION: words.into()}}}));
}

fn tier(value: impl Into<Value>) -> Value {
    json!({"template": {"spec": {"metadata": {"labels": {"tier": value.into()}}}}})
}

fn taint(value: Option<&str>) -> Value {
    let taints = value.map(|value| json!([{"key": "k", "value": value, "effect": "NoSchedule"}]));
    json!({"template": {"spec": {"taints": taints}}})
}

fn annotated(timeout: impl Into<Value>) -> Value {
    json!({"metadata": {"annotations": {DRAIN_TIMEOUT: timeout.into()}}})
}

fn in_template(timeout: impl Into<Value>) -> Value {
    json!({"template": annotated(timeout)})
}

fn typed(timeout: impl Into<Value>) -> Value {
    json!({"drainTimeout": timeout.into()})
}

fn edit(site: &mut Site, spec: Value) {
    site.edit(spec);
    site.settle();
}

fn undo(site: &mut Site) {
    site.patch(&deployment::undo(site.seen(), None).expect("a patch"));
    site.settle();
}

/// Each Machine's drain timeout, in the order of their making.
fn timeouts(site: &Site) -> Vec<&str> {
    site.machines.iter().map(|machine| machine.annotation(DRAIN_TIMEOUT).unwrap_or("")).collect()
}

/// Requires that the rollout is complete with these very Machines, whose set passes the template on.
#[track_caller]
fn assert_kept(site: &Site, machines: &[String]) {
    assert_eq!((&site.names()[..], site.report().progress), (machines, Progress::Complete));
    let set = site.set(&site.machines[0].controller().expect("a set").name).expect("a set");
    let (has, wanted) = (&set.spec.template.spec, &site.deployment.spec.template.spec);
    assert_eq!((&has.metadata.labels, &has.taints), (&wanted.metadata.labels, &wanted.taints));
}

#[test]
fn propagated_labels_and_taints_replace_no_machine() {
    for mut site in [Site::running(3), taken_over()] {
        let machines = site.names();
        // The annotation comes in the same apply as the first edit.
        propagate(&mut site, " Labels, taints\r\n");
        let (added, changed) = ([tier("a"), taint(Some("a"))], [tier("b"), taint(Some("b"))]);
        for spec in [added, changed, [tier(Value::Null), taint(None)]].concat() {
            edit(&mut site, spec);
            assert_kept(&site, &machines);
        }
        edit(&mut site, tier("c"));
        propagate(&mut site, Value::Null);
        site.settle();
        assert_kept(&site, &machines);
        assert_eq!((site.sets.len(), site.report().status.revision), (1, Some(1)));
    }
}

#[test]
fn what_is_not_propagated_is_rolled_out() {
    for (words, spec) in [("", tier("a")), ("taints", tier("a")), ("labels", taint(Some("a")))] {
        let mut site = Site::running(2);
        propagate(&mut site, words);
        edit(&mut site, spec);
        assert_eq!((site.made, site.machines.len()), (4, 2), "{words}");
    }
}

#[test]
fn a_label_that_goes_as_the_annotation_comes_is_known_to_be_the_templates() {
    let mut site = Site::new(1);
    edit(&mut site, tier("a"));
    propagate(&mut site, "labels");
    edit(&mut site, tier(Value::Null));
    assert_eq!(site.machines[0].annotation(LEDGER), Some(r#"{"labels":{"given":["tier"]}}"#));
}

#[test]
fn going_back_to_a_label_that_an_empty_set_has_replaces_nothing() {
    let mut site = Site::running(2);
    edit(&mut site, tier("a"));
    edit(&mut site, tier("b"));
    let machines = site.names();
    propagate(&mut site, "labels");
    edit(&mut site, tier("a"));
    assert_kept(&site, &machines);
    site.patch(&deployment::undo(site.seen(), Some(1)).expect("a patch"));
    site.settle();
    assert_kept(&site, &machines);
    assert!(site.deployment.spec.template.spec.metadata.labels.is_empty());
}

#[test]
fn undo_takes_back_the_last_edit_whether_or_not_it_was_made_in_place() {
    let mut site = Site::running(2);
    propagate(&mut site, "labels");
    edit(&mut site, image("v2"));
    let (machines, before) = (site.names(), site.deployment.spec.template.clone());
    edit(&mut site, tier("a"));
    let after = site.deployment.spec.template.clone();
    for wanted in [&before, &after, &before] {
        undo(&mut site);
        assert_eq!(&site.deployment.spec.template, wanted);
        assert_kept(&site, &machines);
    }
    // An edit that no controller has seen yet.
    site.edit(tier("b"));
    undo(&mut site);
    assert_eq!(site.deployment.spec.template, before);

    // An earlier set comes back with a new label, in one edit.
    edit(&mut site, patched(&image("v1"), &tier("c")));
    assert_eq!((site.sets.len(), site.of("v1").len()), (2, 2));
    undo(&mut site);
    assert_eq!(site.deployment.spec.template, before);
    undo(&mut site);
    assert_eq!(site.of("v1").len(), 2);
}

#[test]
fn undo_restores_all_that_a_release_stored_for_it() {
    for stored in stored::samples::<Value>("parts before an edit in place") {
        let mut site = Site::running(1);
        propagate(&mut site, "labels,taints");
        let annotations = json!({BEFORE_EDIT: stored.to_string()});
        site.edit_set(&site.sets[0].name_any(), &json!({"metadata": {"annotations": annotations}}));
        undo(&mut site);
        let template = &site.deployment.spec.template;
        let restored = json!({
            "labels": template.spec.metadata.labels,
            "taints": template.spec.taints,
            "drainTimeout": template.metadata.annotations[DRAIN_TIMEOUT],
            "changeCause": site.deployment.annotations()[CHANGE_CAUSE],
        });
        stored::assert_kept(&stored, &restored);
    }
}

#[test]
fn a_pause_holds_an_edit_of_the_template_and_not_one_of_the_fields() {
    let mut site = Site::running(2);
    let (machines, template) = (site.names(), site.sets[0].spec.template.clone());
    propagate(&mut site, "labels");
    site.edit(json!({"paused": true}));
    edit(&mut site, patched(&tier("a"), &in_template("1m")));
    assert_eq!((&site.sets[0].spec.template, timeouts(&site)), (&template, vec![""; 2]));
    assert_eq!(site.report().progress, Progress::Paused);
    edit(&mut site, typed("2m"));
    assert_eq!(timeouts(&site), ["2m"; 2]);
    edit(&mut site, json!({"paused": false, "drainTimeout": null}));
    assert_kept(&site, &machines);
    assert_eq!(timeouts(&site), ["1m"; 2]);
}

#[test]
fn a_label_edited_in_mid_rollout_does_not_start_it_again() {
    let mut site = Site::running(3);
    propagate(&mut site, "labels");
    site.edit(image("v2"));
    (0..3).for_each(|_| assert!(site.turn()));
    edit(&mut site, tier("a"));
    assert_eq!((site.made, site.sets.len(), site.of("v2").len()), (6, 2, 3));
}

#[test]
fn a_takeover_may_add_a_propagated_label_and_a_drain_timeout() {
    let mut site = Site::new(2);
    let defaulted = json!({"template": {"spec": {"providerSpec": {"value": {"cores": 2}}}}});
    site.add_set("workers", 2, &defaulted);
    let machines = site.names();
    propagate(&mut site, "labels");
    edit(&mut site, patched(&tier("a"), &in_template("1m")));
    assert_kept(&site, &machines);
    assert_eq!(timeouts(&site), ["1m"; 2]);
}

#[test]
fn a_set_may_be_deleted_or_replaced_at_any_write_of_an_edit_in_place() {
    for (writes, way) in (0..8).flat_map(|writes| (0..=WAYS.len()).map(move |way| (writes, way))) {
        let mut site = taken_over();
        edit(&mut site, in_template("1m"));
        let machines = site.names();
        propagate(&mut site, "labels");
        site.edit(patched(&tier("a"), &in_template("2m")));
        for _ in 0..writes {
            site.plan().first().inspect(|change| assert!(site.write(change)));
        }
        match WAYS.get(way) {
            Some((in_foreground, is_quick)) => {
                delete_set(&mut site, "workers", *in_foreground, *is_quick);
            }
            None => {
                let manifest = patched(&tier(Value::Null), &in_template(Value::Null));
                site.edit_set("workers", &json!({"spec": manifest}));
                replace_set(&mut site, "workers");
            }
        }
        site.settle();
        assert_eq!((site.names(), timeouts(&site)), (machines, vec!["2m"; 3]), "{writes} {way}");
        assert_kept(&site, &site.names());
    }
}

#[test]
fn a_drain_timeout_reaches_every_machine_but_one_that_has_its_own() {
    for give in [typed as fn(Value) -> Value, in_template] {
        let timeout = |timeout: Option<&str>| give(json!(timeout));
        let mut site = Site::running(3);
        let machines = site.names();
        site.edit_machine(&machines[0], &annotated("1m"));
        edit(&mut site, timeout(Some("1m")));
        assert_eq!(timeouts(&site), ["1m"; 3]);
        site.edit_machine(&machines[1], &annotated("0s"));
        edit(&mut site, timeout(Some("2m")));
        assert_eq!(timeouts(&site)[1..], ["0s", "2m"]);
        edit(&mut site, timeout(None));
        assert_eq!(timeouts(&site)[1..], ["0s", ""]);
        assert_eq!((timeouts(&site)[0], site.names()), ("1m", machines));
    }
}

#[test]
fn a_drain_timeout_reaches_an_old_machine_that_is_draining_even_if_its_set_has_gone() {
    for (spec, is_deleted) in
        [(typed("1m"), false), (in_template("1m"), false), (typed("1m"), true)]
    {
        let mut site = Site::running(2);
        site.holds_deletions = true;
        edit(&mut site, image("v2"));
        assert_eq!(site.waiting().0, "MachinesDeleting");
        let machines = site.names();
        if is_deleted {
            let old = site.sets[0].name_any();
            delete_set(&mut site, &old, false, false);
        }
        edit(&mut site, spec);
        assert!(timeouts(&site).iter().all(|it| *it == "1m"), "{:?}", timeouts(&site));
        assert!(machines.iter().all(|name| site.machine(name).is_some()));
    }
}

#[test]
fn a_drain_timeout_can_end_the_drains_of_a_deployment_that_is_being_deleted() {
    let mut site = Site::running(1);
    site.patch(&json!({"metadata": {"deletionTimestamp": site.now()}, "spec": typed("1m")}));
    site.delete(&site.names()[0]);
    site.let_deployment_act();
    assert_eq!(timeouts(&site), ["1m"]);
}

#[test]
fn the_typed_drain_timeout_is_on_new_machines_from_birth_and_in_no_template() {
    let mut site = Site::new(2);
    site.edit(typed("1m"));
    site.let_deployment_act();
    site.let_sets_act();
    assert_eq!((timeouts(&site), site.plan()), (vec!["1m"; 2], vec![]));
    edit(&mut site, image(BAD));
    let old = site.sets[0].name_any();
    delete_set(&mut site, &old, false, false);
    site.settle();
    assert_eq!(timeouts(&site), ["1m"; 3]);
    assert!(site.sets.iter().all(|set| set.spec.template.metadata.annotations.is_empty()));
    edit(&mut site, typed(Value::Null));
    assert_eq!(timeouts(&site), [""; 3]);
}

#[test]
fn a_drain_timeout_that_overflows_is_named() {
    let mut site = Site::running(1);
    edit(&mut site, typed("99999999999999999999999h"));
    assert!(site.waiting().1.contains("spec.drainTimeout: "), "{:?}", site.waiting());
}

#[test]
fn a_delete_policy_goes_to_every_set_and_each_gets_its_own_back() {
    use DeletePolicy::{Newest, Oldest};
    let policies = |site: &Site| Vec::from_iter(site.sets.iter().map(|s| s.spec.delete_policy));
    let mut site = Site::new(2);
    site.add_set("workers", 2, &json!({"deletePolicy": "Oldest"}));
    site.settle();
    edit(&mut site, image(BAD));
    let machines = site.names();
    assert_eq!(policies(&site), [Some(Oldest), None]);
    edit(&mut site, json!({"deletePolicy": "Random"}));
    edit(&mut site, json!({"deletePolicy": "Newest"}));
    assert_eq!(policies(&site), [Some(Newest); 2]);
    let stored = stored::samples::<Value>("set's own delete policy");
    let own = site.sets.iter().map(|set| set.annotations()[OWN_DELETE_POLICY].clone());
    assert_eq!(Vec::from_iter(own), Vec::from_iter(stored.iter().map(Value::to_string)));
    edit(&mut site, json!({"deletePolicy": null}));
    assert_eq!((policies(&site), site.names()), (vec![Some(Oldest), None], machines));
}

/// Leaves the Machines with only the annotations that release 0.1 gave them.
fn as_released(site: &mut Site) {
    for machine in &mut site.machines {
        let machine: &mut Machine = Arc::make_mut(machine);
        machine.metadata.owner_references.iter_mut().for_each(|owners| owners.truncate(1));
        machine.annotations_mut().retain(|key, _| key == DRAIN_TIMEOUT || key.ends_with("attempt"));
    }
}

#[test]
fn the_upgrade_rolls_nothing() {
    for (template, stored) in stored::samples::<(Value, Value)>("deployment's set") {
        for is_paused in [false, true] {
            let mut site = Site::new(2);
            site.deployment.spec.template = crate::object(template.clone());
            let hash = &stored["metadata"]["labels"];
            let owner = site.deployment.controller_owner_ref(&());
            let set = json!({
                "metadata": {"namespace": "ns", "uid": "set", "resourceVersion": "0", "ownerReferences": [owner]},
                "spec": {
                    "replicas": 2,
                    "selector": {"matchLabels": hash},
                    "template": patched(&template, &json!({"metadata": {"labels": hash}})),
                },
            });
            site.sets.push(Arc::new(crate::object(patched(&stored, &set))));
            site.let_sets_act();
            as_released(&mut site);
            let machines = site.names();
            propagate(&mut site, "labels,taints");
            for spec in [json!({"paused": is_paused}), tier("a")] {
                site.edit(spec);
                site.let_deployment_act();
                site.let_sets_act();
                assert_eq!((&site.names(), site.sets.len()), (&machines, 1));
                if site.deployment.spec.template.spec.metadata.labels.len() == 1 {
                    stored::assert_kept(&stored, &site.sets[0]);
                }
            }
        }
    }
}

/// Release 0.1 rolled such an edit out, as this one does without the annotation.
#[test]
fn a_rollout_of_a_label_that_is_under_way_at_the_upgrade_replaces_no_machine_twice() {
    for (turns, is_paused) in (1..6).flat_map(|turns| [(turns, false), (turns, true)]) {
        let mut site = taken_over();
        site.edit(tier("a"));
        (0..turns).for_each(|_| assert!(site.turn()));
        as_released(&mut site);
        let new = Vec::from_iter(site.machines_of(&site.sets[1]).map(|it| it.name_any()));
        let made = site.made;
        propagate(&mut site, "labels");
        edit(&mut site, json!({"paused": is_paused}));
        assert!(!is_paused || site.made == made, "{turns}");
        edit(&mut site, json!({"paused": false}));
        assert!(new.iter().all(|name| site.machine(name).is_some()), "{turns}");
        assert_eq!((site.made, site.machines.len(), site.sets.len()), (6, 3, 2), "{turns}");
    }
}

#[test]
fn a_drain_timeout_that_came_from_a_released_template_follows_it() {
    let mut site = Site::new(2);
    edit(&mut site, in_template("1m"));
    as_released(&mut site);
    let machines = site.names();
    site.edit_machine(&machines[0], &annotated("5m"));
    edit(&mut site, in_template("2m"));
    assert_eq!((timeouts(&site), site.names()), (vec!["5m", "2m"], machines));
}

#[test]
fn no_order_of_edits_in_place_replaces_a_machine() {
    for seed in seeds(40) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut site = if rng.bool() { taken_over() } else { Site::running(3) };
        let machines = site.names();
        propagate(&mut site, "labels,taints");
        for _ in 0..12 {
            let value = [None, Some("1m"), Some("2m")][rng.usize(..3)];
            match rng.u8(..6) {
                0 => site.edit(tier(value)),
                1 => site.edit(taint(value)),
                2 => site.edit(in_template(value)),
                3 => site.edit(typed(value)),
                4 => site.edit(json!({"paused": rng.bool()})),
                _ => deployment::undo(site.seen(), None).iter().for_each(|it| site.patch(it)),
            }
            for _ in 0..rng.u8(..8) {
                site.plan().first().inspect(|change| assert!(site.write(change)));
            }
        }
        edit(&mut site, json!({"paused": false}));
        assert_kept(&site, &machines);
        let spec = &site.deployment.spec;
        let wanted =
            spec.drain_timeout.as_ref().or(spec.template.metadata.annotations.get(DRAIN_TIMEOUT));
        assert_eq!(timeouts(&site), [wanted.map_or("", String::as_str); 3], "seed {seed}");
    }
}
