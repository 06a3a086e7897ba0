//! A set under health checks, in virtual time.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kit_plan::Report;
use kube::ResourceExt;
use machine_api::{Condition, Machine};
use machine_plan::{
    health::{self, Check, External, Form, HealthRound, Observed, Plan, Presence, Questions},
    node::Node,
    round::{Failure, Read, Request, Round, Stages, Subject, Write},
    set::{self, Change},
};
use serde_json::{Value, json};

use crate::{
    at,
    model::{Fleet, Snapshot, run_round},
    object, patched,
};

pub struct Fixture {
    pub fleet: Fleet,
    pub checks: Vec<Check>,
    pub config_map: Option<BTreeMap<String, String>>,
    pub unreadable: HashSet<String>,
    pub template: Result<Value, String>,
    /// The remediation requests, by their Machine's name.
    pub requests: BTreeMap<String, Value>,
    pub now: i64,
    /// The reason of each event told of a check.
    pub events: Vec<&'static str>,
    /// The answers to the last read of the template and the requests.
    external: Arc<External>,
}

/// Selects everything, and allows a Node 300 s of not being Ready. `more` is merged in.
pub fn check(name: &str, more: Value) -> Check {
    let rule = |status| json!({"type": "Ready", "status": status, "timeout": "300s"});
    let plain = object(json!({
        "metadata": {"namespace": "ns", "name": name, "uid": name},
        "spec": {"unhealthyConditions": [rule("False"), rule("Unknown")]},
    }));
    Check { form: Form::V1Beta1, object: Arc::new(patched(&plain, &more)), unreadable: None }
}

impl Fixture {
    /// At time 0, with Machines that have had Ready Nodes for an hour.
    pub fn of(replicas: i32, more: Value) -> Self {
        let mut fixture = Self::empty(replicas, more);
        fixture.now = -3600;
        fixture.fill();
        (0..replicas as usize).for_each(|index| fixture.join(index));
        fixture.now = 0;
        fixture
    }

    /// The set has yet to make its Machines.
    pub fn empty(replicas: i32, more: Value) -> Self {
        let mut fleet = Fleet::of(0, 0);
        fleet.set.spec.replicas = replicas;
        Self {
            fleet,
            checks: vec![check("check", more)],
            config_map: None,
            unreadable: HashSet::new(),
            template: Ok(json!({"spec": {"template": {"spec": {"way": "reboot"}}}})),
            requests: BTreeMap::new(),
            now: 0,
            events: Vec::new(),
            external: Arc::default(),
        }
    }

    /// Lets the set do its work.
    pub fn fill(&mut self) {
        let before = self.fleet.machines.len();
        self.fleet.settle();
        for machine in &mut self.fleet.machines[before..] {
            Arc::make_mut(machine).metadata.creation_timestamp = Some(Time(at(self.now)));
        }
    }

    pub fn name(&self, index: usize) -> String {
        self.fleet.machines[index].metadata.name.clone().expect("a name")
    }

    /// Gives the Machine an instance, and a Node that is Ready as of now.
    pub fn join(&mut self, index: usize) {
        let name = self.name(index);
        let status = json!({"phase": "Running", "nodeRef": {"name": name, "uid": name}});
        self.fleet.edit(index, json!({"spec": {"providerID": name}, "status": status}));
        self.lose_node(index);
        self.put_node(index, Some(at(self.now)), &[("Ready", "True")]);
    }

    fn put_node(&mut self, index: usize, born: Option<jiff::Timestamp>, states: &[(&str, &str)]) {
        let name = self.name(index);
        let now = at(self.now);
        let conditions: Vec<Value> = (states.iter())
            .map(|(type_, status)| json!({"type": type_, "status": status, "lastTransitionTime": now}))
            .collect();
        let node = Node::from(object::<k8s_openapi::api::core::v1::Node>(json!({
            "metadata": {"name": name, "uid": name, "creationTimestamp": born},
            "spec": {"providerID": name},
            "status": {"conditions": conditions},
        })));
        let nodes = self.fleet.nodes.all().into_iter().filter(|other| other.name != name);
        self.fleet.nodes = nodes.map(Arc::unwrap_or_clone).chain([node]).collect();
    }

    /// Gives the Machine's Node these conditions, as of now.
    pub fn report(&mut self, index: usize, states: &[(&str, &str)]) {
        let name = self.name(index);
        let node = self.fleet.nodes.all().into_iter().find(|node| node.name == name);
        self.put_node(index, node.expect("a Node").created, states);
    }

    pub fn ready(&mut self, index: usize, status: &str) {
        self.report(index, &[("Ready", status)]);
    }

    pub fn lose_node(&mut self, index: usize) {
        let name = self.name(index);
        self.fleet.nodes.hosts.retain(|host| host.node.name != name);
    }

    pub fn fail(&mut self, index: usize) {
        self.fleet.edit(index, json!({"status": {"phase": "Failed"}}));
    }

    pub fn annotate(&mut self, index: usize, key: &str, value: Option<&str>) {
        self.fleet.edit(index, json!({"metadata": {"annotations": {key: value}}}));
    }

    pub fn edit_check(&mut self, index: usize, patch: &Value) {
        self.checks[index].object = Arc::new(patched(&*self.checks[index].object, patch));
    }

    /// With no memory, as after a restart.
    pub fn plan(&self, index: usize) -> Plan {
        let mut others = self.checks.clone();
        let check = others.remove(index);
        let seen = Observed {
            check: &check,
            others: &others,
            machines: &|scope| scope.pick(&self.fleet.machines),
            unreadable: &self.unreadable,
            sets: &[Arc::new(self.fleet.set.clone())],
            nodes: &self.fleet.nodes,
            every_node: &|| self.fleet.nodes.all(),
            config_map: self.config_map.as_ref(),
            external: &External::default(),
        };
        let external = self.look_up(health::questions(seen));
        health::plan(Observed { external: &external, ..seen }, None, at(self.now))
    }

    fn look_up(&self, questions: Questions) -> External {
        let presence = |machine: &Machine| {
            let request = machine.metadata.name.as_ref().and_then(|name| self.requests.get(name));
            Presence::of(request.map(|it| object(it["metadata"].clone())).as_ref(), machine)
        };
        External {
            template: questions.template.map(|(kind, name)| (kind, name, self.template.clone())),
            requests: (questions.requests.into_iter())
                .map(|(kind, machine)| ((kind, Machine::uid(&machine).into()), presence(&machine)))
                .collect(),
            trouble: None,
        }
    }

    fn snapshot(&self) -> Snapshot {
        Snapshot {
            now: at(self.now),
            deployment: None,
            sets: vec![Arc::new(self.fleet.set.clone())],
            machines: self.fleet.machines.clone(),
            nodes: self.fleet.nodes.clone(),
            checks: self.checks.clone(),
            unreadable: self.unreadable.clone(),
            config_map: self.config_map.clone().map(Arc::new),
            external: self.external.clone(),
        }
    }

    /// Does what a round asks for.
    pub fn answer(&mut self, request: Request) {
        let write = match request {
            Request::Write(write) => write,
            Request::Read(Read::Remediator { questions, .. }) => {
                return self.external = Arc::new(self.look_up(questions));
            }
            _ => return,
        };
        match write {
            Write::DeleteUnchangedMachine(machine) => self.fleet.make(Change::Delete(machine)),
            Write::PatchMachine(machine, patch) => {
                let mut machines = self.fleet.machines.iter();
                let index = machines.position(|other| other.name_any() == machine.name_any());
                self.fleet.edit(index.expect("a Machine"), patch);
            }
            Write::CreateRemediation { machine, request, .. } => {
                assert_eq!(self.requests.insert(machine.name_any(), request), None);
            }
            Write::DeleteRemediation { machine, .. } => {
                _ = self.requests.remove(&machine.name_any())
            }
            Write::PatchSet(_, patch) => self.fleet.set = patched(&self.fleet.set, &patch),
            other => panic!("a check asks for {other:?}"),
        }
    }

    /// Runs one round of a check, with no memory. Gives what its status then needs.
    pub fn round(
        &mut self,
        index: usize,
        answer: impl FnMut(&mut Self, Request) -> Result<(), Failure>,
    ) -> Report {
        let mut round = Round::new(HealthRound::new(Subject::of(&*self.checks[index].object)));
        run_round(&mut round, self, Self::snapshot, answer);
        round.stages.report(&self.snapshot(), at(self.now))
    }

    /// Lets every check work until none has a write left to make. Gives the repairs that were begun.
    pub fn run(&mut self) -> usize {
        let mut repairs = 0;
        for _ in 0..12 {
            let mut is_quiet = true;
            for index in 0..self.checks.len() {
                let Report { patch, events, .. } = self.round(index, |fixture, request| {
                    is_quiet &= !matches!(request, Request::Write(_));
                    repairs += usize::from(matches!(request, Request::CountRepair { .. }));
                    fixture.answer(request);
                    Ok(())
                });
                if let Some(patch) = patch {
                    is_quiet = false;
                    self.edit_check(index, &patch);
                    self.events.extend(events.iter().map(|event| event.reason));
                }
            }
            if is_quiet {
                return repairs;
            }
        }
        panic!("the checks never stop writing");
    }

    pub fn run_at(&mut self, now: i64) -> usize {
        self.now = now;
        self.run()
    }

    /// Deleted Machines go, and the set makes others.
    pub fn sweep(&mut self) {
        self.fleet.machines.retain(|machine| !machine.is_deleting());
        self.fill();
    }

    pub fn deleted(&self) -> Vec<usize> {
        (0..self.fleet.machines.len()).filter(|i| self.fleet.machines[*i].is_deleting()).collect()
    }

    /// Of the first check.
    pub fn condition(&self, type_: &str) -> Option<Condition> {
        self.checks[0].object.status.as_ref()?.conditions.get(type_).cloned()
    }

    #[track_caller]
    pub fn assert_says(&self, type_: &str, reason: &str, words: &str) {
        let found = self.condition(type_).expect("the condition");
        assert!(found.reason == reason && found.message.contains(words), "{found:?}");
    }

    pub fn hold(&self) -> Option<set::BackOff> {
        set::active_back_off(self.fleet.seen(), at(self.now))
    }
}
