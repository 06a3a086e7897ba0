//! What earlier releases stored in a cluster. Private records are read in their own modules.

use machine_api::{MachineSet, fence::Fence, fleet::Report};
use machine_plan::{
    deployment::{self, Change},
    join::token::{self, Key, Token},
    record::Record,
    round::Write,
    set,
};
use serde_json::{Value, json};

use crate::{model::Nodes, object};

#[test]
fn stored_records_open_whole() {
    stored::opens_whole::<Record>("attempt record");
    stored::opens_whole::<Report>("fleet report");
    stored::opens_whole::<Vec<machine_disruption::Claim>>("claims");
    for text in stored::samples::<String>("fence") {
        assert_eq!(text.parse::<Fence>().unwrap().to_string(), text);
    }
}

/// Or an upgrade would strand the Machines that are joining.
#[test]
fn a_machine_keeps_its_token() {
    for (byte, uid, token) in stored::samples::<(u8, String, String)>("bootstrap token") {
        assert_eq!(Token::derive(&Key([byte; 32]), &uid).expose(), token);
    }
}

/// Or an upgrade would lose the tokens' key, or the claims on a budget.
#[test]
fn shared_objects_keep_their_names() {
    let names = json!({
        "join key": format!("{}/{}", token::NAMESPACE, token::KEY_SECRET),
        "tokens' group": token::GROUP,
        "claims' Lease": machine_disruption::LEASE,
    });
    for stored in stored::samples::<Value>("names that outlive a process") {
        stored::assert_kept(&stored, &names);
    }
}

/// Or two releases that overlap would each make it.
#[test]
fn a_sets_next_machine_keeps_its_name() {
    for (set, name) in stored::samples::<(MachineSet, String)>("set's next machine") {
        let seen = set::Observed { set: &set, machines: &[], nodes: &Nodes::default() };
        assert_eq!(set::plan(seen), [set::Change::Create(name)]);
    }
}

/// Or an upgrade would replace every Machine.
#[test]
fn a_template_keeps_its_set() {
    for (template, stored) in stored::samples::<(Value, Value)>("deployment's set") {
        let spec = json!({"selector": {"matchLabels": {"pool": "a"}}, "template": template});
        let deployment = &object(json!({"metadata": {"name": "web", "uid": "u"}, "spec": spec}));
        let nodes = &Nodes::default();
        let seen = deployment::Observed {
            deployment,
            sets: &[],
            machines: &[],
            nodes,
            budgets: &crate::model::NoBudgets,
        };
        let changes = deployment::plan(seen, crate::at(0));
        let [Change { write: Write::CreateSet(set), .. }] = &changes[..] else {
            panic!("{changes:?}")
        };
        stored::assert_kept(&stored, set);
    }
}
