//! Drawing a fleet as a tree.

use jiff::Timestamp;

use super::view::{DeploymentView, Head, MachineView, SetView, View};
use crate::{
    drift::Difference,
    text::{Line, Page, Tone, age, bar, count, some_of},
    why::{FAILED, NODE_MISSING, NOT_READY, UNREADABLE},
};

/// The most Machines shown of one set, unless all are asked for.
const MOST: usize = 10;

struct Tree {
    rows: Vec<[Line; 5]>,
    all: bool,
    now: Timestamp,
}

pub fn draw(view: &View, all: bool, now: Timestamp) -> Page {
    let mut tree = Tree { rows: Vec::new(), all, now };
    view.deployments.iter().for_each(|deployment| tree.deployment(deployment));
    view.sets.iter().for_each(|set| tree.set(set, ["", ""]));
    tree.machines(&view.machines, None);

    let mut page = Page::default();
    if tree.rows.is_empty() {
        let namespace = &view.namespace;
        page.line(format!("Namespace {namespace} has no Machines, sets or deployments."));
    }
    page.table(["NAME", "STATUS", "NODE", "AGE", "NOTE"], std::mem::take(&mut tree.rows));

    let checks = view.health_checks.iter().map(|check| {
        [Line::from(&check.head.name), bar(check.healthy, check.watched), tree.waiting(&check.head)]
    });
    page.table(["HEALTH CHECK", "HEALTHY", "NOTE"], checks.collect());

    let providers = view.providers.iter().map(|provider| {
        let name = if provider.name.is_empty() { "(unknown)" } else { &provider.name };
        let health = match &provider.down {
            None => Tone::Good.of("up"),
            Some(why) => Tone::Bad.of(format!("down: {why}")),
        };
        [name.into(), Line::from(&provider.version), Line::from(&provider.url), health]
    });
    page.table(["PROVIDER", "VERSION", "ADDRESS", "HEALTH"], providers.collect());

    let mut notes = view.notes.clone();
    if !view.nodes_without_machine.is_empty() {
        notes.push(format!("Nodes with no Machine: {}.", some_of(&view.nodes_without_machine, 5)));
    }
    if let Some(orphans @ 1..) = view.orphans {
        let orphans = count(orphans, "instance");
        notes.push(format!(
            "The cloud has {orphans} with no Machine; see `kubectl machine orphans`."
        ));
    }
    page.notes(&notes);
    page
}

/// What stands before a child's own row, and before those of its children.
fn branch(is_last: bool) -> [&'static str; 2] {
    if is_last { ["└─ ", "   "] } else { ["├─ ", "│  "] }
}

fn drift(lead: &str, drift: &[Difference]) -> Line {
    let fields: Vec<&str> = drift.iter().map(Difference::short_field).collect();
    let text =
        if fields.is_empty() { String::new() } else { format!("{lead}: {}", some_of(&fields, 2)) };
    Tone::Warning.of(text)
}

impl Tree {
    fn row(&mut self, name: Line, head: &Head, status: Line, node: Line, note: Line) {
        let age = head.created.map(|created| age(created, self.now)).unwrap_or_default();
        let is_unreadable = head.waiting.as_ref().is_some_and(|wait| wait.reason == UNREADABLE);
        let (status, note) =
            if is_unreadable { (Line::default(), Line::default()) } else { (status, note) };
        self.rows.push([name, status, node, age.into(), self.waiting(head).also(note)]);
    }

    fn waiting(&self, head: &Head) -> Line {
        let Some(wait) = &head.waiting else { return Line::default() };
        if wait.reason == UNREADABLE {
            return Tone::Bad.of(format!("unreadable: {}", wait.message));
        }
        let is_bad = [FAILED, NODE_MISSING, NOT_READY].contains(&wait.reason.as_str());
        let tone = if is_bad { Tone::Bad } else { Tone::Warning };
        let lasting = wait.since.map(|since| format!(" for {}", age(since, self.now)));
        tone.of(format!("{}{}", wait.reason, lasting.unwrap_or_default()))
    }

    fn deployment(&mut self, deployment: &DeploymentView) {
        let DeploymentView { head, wanted, available, updated, paused, sets } = deployment;
        let is_rolling = sets.iter().any(|set| !set.drift.is_empty() && !set.machines.is_empty());
        let rolling =
            if is_rolling { format!("{updated}/{wanted} up to date") } else { String::new() };
        let says_paused = head.waiting.as_ref().is_some_and(|wait| wait.reason.contains("Paused"));
        let note =
            Line::from(rolling).also(if *paused && !says_paused { "paused" } else { "" }.into());
        let name = Tone::Strong.of(format!("deployment/{}", head.name));
        self.row(name, head, bar(*available, *wanted), Line::default(), note);

        let is_history = |set: &SetView| {
            set.wanted == 0
                && set.machines.is_empty()
                && set.head.waiting.is_none()
                && !set.drift.is_empty()
        };
        let shown: Vec<&SetView> = sets.iter().filter(|set| self.all || !is_history(set)).collect();
        for (place, set) in shown.iter().enumerate() {
            self.set(set, branch(place + 1 == shown.len()));
        }
    }

    fn set(&mut self, set: &SetView, [own, inner]: [&str; 2]) {
        let name = Tone::Faint.of(own).and(Tone::Strong, format!("set/{}", set.head.name));
        let revision = set.revision.map(|number| format!("revision {number}")).unwrap_or_default();
        let drifted = match set.machines.iter().filter(|m| !m.drift.is_empty()).count() {
            0 => String::new(),
            some => format!("{some} drifted"),
        };
        let note =
            Line::from(revision).also(drift("old", &set.drift)).also(Tone::Warning.of(drifted));
        self.row(name, &set.head, bar(set.available, set.wanted), Line::default(), note);
        self.machines(&set.machines, Some(inner));
    }

    /// `indent` is `None` for Machines of no set.
    fn machines(&mut self, machines: &[MachineView], indent: Option<&str>) {
        let mut shown: Vec<&MachineView> = machines.iter().collect();
        let mut hidden = Vec::new();
        if !self.all && shown.len() > MOST + 1 {
            shown.sort_by_key(|machine| (machine.head.waiting.is_none(), machine.drift.is_empty()));
            hidden = shown.split_off(MOST);
        }
        let lead = |is_last| {
            Tone::Faint
                .of(indent.map(|indent| indent.to_owned() + branch(is_last)[0]).unwrap_or_default())
        };
        for (place, machine) in shown.iter().enumerate() {
            let kind = if indent.is_none() { "machine/" } else { "" };
            let name = format!("{kind}{}", machine.head.name);
            let name = lead(place + 1 == machines.len()).and(Tone::Plain, name);
            let phase = machine.phase.as_deref().unwrap_or("(none)");
            let tone = match phase {
                "Running" => Tone::Good,
                "Failed" => Tone::Bad,
                _ => Tone::Warning,
            };
            self.row(
                name,
                &machine.head,
                tone.of(phase),
                node(machine),
                drift("drift", &machine.drift),
            );
        }
        if !hidden.is_empty() {
            let waiting = hidden.iter().filter(|machine| machine.head.waiting.is_some()).count();
            let status = match waiting {
                0 => Tone::Good.of("Running"),
                _ => Tone::Warning.of(format!("{waiting} waiting")),
            };
            let name = lead(true).and(Tone::Faint, format!("{} more", hidden.len()));
            let note = Tone::Faint.of("--all shows them");
            self.rows.push([name, status, Line::default(), Line::default(), note]);
        }
    }
}

fn node(machine: &MachineView) -> Line {
    let Some(name) = &machine.node else { return Line::default() };
    let state = machine.node_state.map(|state| {
        let tone = if state == "Ready" { Tone::Good } else { Tone::Bad };
        tone.of(format!(" {state}"))
            .and(Tone::Warning, if machine.cordoned { ", cordoned" } else { "" })
    });
    Line::from(name).then(state.unwrap_or_default())
}
