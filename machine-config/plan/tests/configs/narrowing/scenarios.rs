//! What a pool depends on outside itself, which random histories seldom bring about. Each pass is compared too.

use machine_api::names::ROLE;
use machine_config_api::names;
use serde_json::json;

use super::{
    History,
    events::{annotations, labels, role},
    store::Sort,
};

impl History {
    fn at_rest() -> Self {
        let mut history = Self::new(0);
        history.settle();
        history
    }

    /// Gives the pool a new config, and says what it then waits for.
    fn wait_of_a_rollout(&mut self, pool: &str) -> String {
        self.settle();
        self.edit_config(pool, 1);
        self.settle();
        let conditions = self.store.get(Sort::Pool, pool)["status"]["conditions"].as_array();
        let waiting = conditions.into_iter().flatten().find(|it| it["type"] == "Waiting");
        waiting.and_then(|it| it["message"].as_str()).unwrap_or_default().into()
    }
}

#[test]
fn masters_wait_for_a_control_plane_machine_in_a_pool_at_rest() {
    let mut history = History::at_rest();
    history.store.patch(Sort::Machine, "b-0", labels(json!({ROLE: "master"})));
    // Only the gate sees this.
    history.store.patch(Sort::Machine, "b-0", json!({"status": {"phase": "Failed"}}));
    let wait = history.wait_of_a_rollout("master");
    assert!(wait.contains("Node b-0 is unhealthy"), "{wait}");
}

#[test]
fn a_pool_waits_for_a_budgets_machine_in_a_pool_at_rest() {
    let mut history = History::at_rest();
    let groups = json!({"key": "group", "operator": "In", "values": ["a", "b"]});
    let spec = json!({"selector": {"matchExpressions": [groups]}, "maxUnavailable": 1});
    history.store.patch(Sort::Budget, "both", json!({"spec": spec}));
    history.set_ready("b-0", false);
    let wait = history.wait_of_a_rollout("a");
    assert!(wait.contains("b-0 is not Ready"), "{wait}");
}

#[test]
fn a_pool_waits_for_a_set_that_has_no_node_yet_and_whose_template_it_selects() {
    let mut history = History::at_rest();
    history.scale("c-new", "c", 1);
    let wait = history.wait_of_a_rollout("c");
    assert!(wait.contains("MachineSet c-new waits for a new Machine"), "{wait}");
}

#[test]
fn a_claim_on_another_pools_set_is_kept_and_holds_nothing_up() {
    let mut history = History::at_rest();
    let template = json!({"spec": {"metadata": {"labels": {role("c"): null, role("a"): ""}}}});
    history.store.patch(Sort::Set, "c", json!({"spec": {"template": template}}));
    history.claim("c-0", "c");
    assert_eq!(history.wait_of_a_rollout("a"), "");
    let lease = history.store.get(Sort::Lease, machine_disruption::LEASE).to_string();
    assert!(lease.contains("a-0") && lease.contains("c-0"), "{lease}");
}

#[test]
fn a_paused_pool_follows_a_config_that_only_its_node_names() {
    let mut history = History::at_rest();
    history.store.patch(Sort::Pool, "a", json!({"spec": {"paused": true}}));
    history.store.patch(
        Sort::Node,
        "a-0",
        annotations(json!({names::CURRENT: "old", names::DESIRED: "old"})),
    );
    history.settle();
    history.store.patch(Sort::Config, "old", json!({"spec": {"fips": true}}));
    history.settle();
    assert_eq!(history.store.get(Sort::Pool, "a")["status"]["degradedMachineCount"], 1);
}

#[test]
fn an_inherited_pool_keeps_its_render_while_others_are_planned() {
    let mut history = History::at_rest();
    history.edit_config("a", 1);
    history.pass("the render");
    history.store.patch(
        Sort::Config,
        "50-a",
        annotations(json!({names::GENERATED_BY: "OpenShift"})),
    );
    history.settle();
    let configs = history.store.names(Sort::Config);
    history.set_ready("b-0", false);
    history.settle();
    assert_eq!(history.store.names(Sort::Config), configs);
}
