//! What holds a deployment up, and what would free it.

use kit_plan::text::some_of;
use kube::ResourceExt;
use machine_api::Phase;

use super::{
    family::{Family, Group, Member},
    rules::Rules,
};
use crate::conditions::{REPLICA_FAILURE, WAITING};

pub(super) const ON_DELETE: &str = "WaitingForDeletion";

/// A reason and a message.
type Why = Option<(&'static str, String)>;

pub(super) fn why(family: &Family<'_>, rules: &Rules, refusal: Option<&str>) -> Why {
    let refused = || {
        let message = format!("The API server must accept a write, which is retried: {}", refusal?);
        Some(("APIRequestFailed", message))
    };
    (family.obstacle())
        .or_else(refused)
        .or_else(|| paused(family, rules))
        .or_else(|| failing_set(family))
        .or_else(|| unavailable(family, rules))
        .or_else(|| on_delete(family, rules))
        .or_else(|| deleting(family, rules))
        .or_else(|| held_back(family, rules))
}

/// Whether all that is left of a rollout is for someone to delete old Machines.
pub(super) fn is_up_to_the_user(family: &Family<'_>, rules: &Rules) -> bool {
    !rules.is_rolling
        && family.old().any(|group| !group.members.is_empty())
        && family.current().is_some_and(|group| group.available() >= group.wanted)
}

fn paused(family: &Family<'_>, rules: &Rules) -> Why {
    let is_unfinished = family.current.is_none() || family.old().any(|group| group.size() > 0);
    let message = "The rollout is paused. Set spec.paused to false to let it go on";
    (rules.is_paused && is_unfinished).then(|| ("Paused", message.into()))
}

fn failing_set(family: &Family<'_>) -> Why {
    let mut behind = family.groups.iter().rev().filter(|g| g.wanted != g.members.len());
    behind.find_map(|group| {
        let conditions = &group.set.status.as_ref()?.conditions;
        let why = [WAITING, REPLICA_FAILURE].into_iter().find_map(|type_| conditions.get(type_))?;
        let (name, has, wanted) = (group.set.name_any(), group.members.len(), group.wanted);
        let message =
            format!("MachineSet {name} has {has} of the {wanted} Machines wanted: {}", why.message);
        why.is_true().then_some(("MachineSetFailing", message))
    })
}

fn unavailable(family: &Family<'_>, rules: &Rules) -> Why {
    let current = family.current()?;
    let lacking: Vec<_> = current.members.iter().filter(|m| !m.is_available()).collect();
    let worst = lacking.iter().min_by_key(|m| (!m.machine.is_in(Phase::Failed), m.is_ready()))?;
    let (count, size, name) = (lacking.len(), current.members.len(), current.set.name_any());
    let way_out = if rules.is_rolling && family.old().any(|group| group.size() > 0) {
        "Old Machines go as these become available; if they never will, mend the template or undo"
    } else {
        "They must become available, or be deleted so that others are made"
    };
    let state = state(family, worst);
    let message =
        format!("{count} of {size} Machines of {name} are not available. {way_out}. {state}");
    Some(("MachinesUnavailable", message))
}

fn state(family: &Family<'_>, member: &Member<'_>) -> String {
    let machine = member.machine;
    let what = if machine.is_in(Phase::Failed) {
        let error = machine.status.as_ref().and_then(|status| status.error_message.as_deref());
        format!("It has failed: {}", error.unwrap_or("no cause is given"))
    } else if member.is_ready() {
        let seconds = family.seen.deployment.spec.min_ready_seconds;
        format!("Its Node must stay Ready for {seconds} s (minReadySeconds)")
    } else if let Some(waiting) = machine.condition(WAITING) {
        waiting.message.clone()
    } else if machine.node_ref().is_some() {
        "Its Node is not Ready".into()
    } else {
        "It has no Node yet".into()
    };
    format!("{}: {what}", machine.name_any())
}

fn old_members<'a>(family: &'a Family<'a>) -> impl Iterator<Item = &'a Member<'a>> {
    family.old().flat_map(|group| &group.members)
}

fn names<'a>(members: impl Iterator<Item = &'a Member<'a>>) -> Option<String> {
    let names: Vec<String> = members.map(|member| member.machine.name_any()).collect();
    (!names.is_empty()).then(|| some_of(names.into_iter(), ", "))
}

fn on_delete(family: &Family<'_>, rules: &Rules) -> Why {
    let old = names(old_members(family)).filter(|_| is_up_to_the_user(family, rules))?;
    let message = format!("The strategy is OnDelete. Delete old Machines to replace them: {old}");
    Some((ON_DELETE, message))
}

fn deleting(family: &Family<'_>, rules: &Rules) -> Why {
    // The current set's own matter only while they take up the room of a rollout.
    let takes_room = rules.is_rolling && family.current.is_some_and(|i| family.is_rolling_to(i));
    let groups = family.others(family.current.filter(|_| !takes_room));
    let leaving: Vec<_> = groups.flat_map(|group| &group.leaving).collect();
    let worst = leaving.iter().min_by_key(|machine| machine.condition(WAITING).is_none())?;
    let what = worst.condition(WAITING).map_or("It is being drained and removed", |c| &c.message);
    let (count, name) = (leaving.len(), worst.name_any());
    let surge = if rules.is_rolling { ", and count against maxSurge until then" } else { "" };
    let message = format!("Deleted Machines have yet to go ({count}){surge}. {name}: {what}");
    Some(("MachinesDeleting", message))
}

/// Why old Machines stay although all the new ones are available.
fn held_back(family: &Family<'_>, rules: &Rules) -> Why {
    if let Some(foreign) = names(old_members(family).filter(|member| !member.is_ours())) {
        let message = format!(
            "Old Machines that another API manages are left alone. Delete them, or set their \
             authoritativeAPI to MachineAPI: {foreign}"
        );
        return Some(("OtherAuthority", message));
    }
    if let Some(spared) = names(old_members(family).filter(|member| member.is_off_limits)) {
        let message = format!(
            "Old Machines of the control plane are left alone, since their set's template is not of \
             the control plane. Delete them yourself: {spared}"
        );
        return Some(("ControlPlaneMachine", message));
    }
    let lacking = old_members(family).find(|member| !member.is_available())?;
    let (available, floor) = (family.sum(Group::available), rules.floor);
    let message = format!(
        "{available} Machines are available and {floor} must stay so. Another must become \
         available, or maxUnavailable be raised. {}",
        state(family, lacking)
    );
    (available <= floor).then_some(("MachinesUnavailable", message))
}
