//! Who is out of service in one namespace, including Machines that do not exist yet.
//!
//! A Machine that is replaced leaves a gap until its successor is available, though for a moment neither
//! may exist. So each deployment, and each set outside one, is also counted against its `replicas`.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use actuator_api::labels;
use jiff::Timestamp;
use kit_plan::{
    Parsed, WAITING, meta,
    time::{after, sooner},
};
use kube::ResourceExt;
use machine_api::{
    Machine, MachineSet, MachineTemplate, Phase, REPLICA_FAILURE,
    budget::MachineDisruptionBudget,
    deployment::{MachineDeployment, ROLLOUT_MARK},
    names,
};

use crate::{Claim, Claims, NodeFacts, Outage, Target, outage, protecting_annotation};

/// After this long without a Node, a Machine is no longer taken to be booting.
const LONGEST_BOOT: Duration = Duration::from_mins(30);

/// One namespace's objects, and the Nodes.
#[derive(Clone, Copy)]
pub struct Objects<'a> {
    pub machines: &'a [Arc<Machine>],
    pub sets: &'a [Arc<MachineSet>],
    pub deployments: &'a [Arc<MachineDeployment>],
    pub budgets: &'a [Parsed<MachineDisruptionBudget>],
    pub claims: &'a Claims,
    /// By name.
    pub node: &'a dyn Fn(&str) -> Option<NodeState>,
}

/// What the gate needs of a Node.
#[derive(Clone, Debug)]
pub struct NodeState {
    pub uid: String,
    pub version: String,
    pub facts: NodeFacts,
    pub ready_since: Option<Timestamp>,
    pub zone: Option<String>,
    /// What has a do-not-disrupt annotation: the Node or a pod, as in [`Hold::Protected`](crate::Hold).
    pub protected_by: Option<String>,
}

impl NodeState {
    pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

    /// `pod` is the Node's [`protecting_pod`](crate::protecting_pod), as far as that is known.
    pub fn protector<'a>(
        name: &str,
        annotation: impl Fn(&str) -> Option<&'a String>,
        pod: Option<&str>,
    ) -> Option<String> {
        let own = protecting_annotation(annotation).map(|_| format!("Node {name}"));
        own.or(pod.map(|pod| format!("Pod {pod} on Node {name}")))
    }
}

impl Objects<'_> {
    /// The claims whose write may yet land.
    pub fn pending_claims(&self, now: Timestamp) -> Vec<Claim> {
        let version_of = |target: &Target| match target {
            Target::Node(name) => Some((self.node)(name)?.version),
            Target::MachineSet(name) => {
                let set = self.sets.iter().find(|set| meta::name(&set.metadata) == name)?;
                set.resource_version()
            }
        };
        self.claims.pending(version_of, now)
    }
}

/// A Machine that is out of service, or one that a set or deployment lacks.
#[derive(Clone, Debug, PartialEq, derive_more::Display)]
#[display("{name} {}", outage.map_or("lacks an available Machine".into(), |it| it.to_string()))]
pub struct Absence {
    /// A Machine's, or "MachineSet NAME" or "MachineDeployment NAME".
    pub name: String,
    /// `None` for a Machine that has yet to be made or chosen.
    pub outage: Option<Outage>,
}

/// The Machines that a deployment or set is about to have, and that are neither in service nor out.
#[derive(Clone, Debug)]
pub struct Shortfall<'a> {
    /// "MachineSet NAME" or "MachineDeployment NAME".
    pub title: &'a str,
    pub count: usize,
    /// The names of the Nodes that it has.
    pub nodes: Vec<&'a str>,
    pub template: &'a MachineTemplate,
}

pub(crate) struct Member {
    pub machine: Arc<Machine>,
    /// The Node's name, if it has one now.
    pub node: Option<String>,
    /// Empty if it is not known.
    pub zone: String,
    pub outage: Option<Outage>,
    pub protected_by: Option<String>,
    /// The index of its group.
    pub group: Option<usize>,
}

impl Member {
    /// A Machine that is starting is counted through its group, since it may be surge and replace nothing.
    pub fn is_out(&self) -> bool {
        self.outage.is_some_and(|it| it != Outage::Starting)
    }
}

/// A deployment, or a set outside one.
pub(crate) struct Group {
    pub title: String,
    pub is_deployment: bool,
    pub template: MachineTemplate,
    pub replicas: usize,
    /// The indices of its Machines.
    pub members: Vec<usize>,
    /// How many working Machines its sets are about to delete, and have yet to choose.
    unchosen: usize,
    /// Whether one of its sets says that it cannot make Machines, or must wait to.
    is_stuck: bool,
}

pub(crate) struct Survey {
    /// In the order of their names.
    pub members: Vec<Member>,
    pub groups: Vec<Group>,
    pub claims: Vec<Claim>,
    /// When the passing of time alone changes this.
    pub changes_at: Option<Timestamp>,
    now: Timestamp,
}

fn count(replicas: i32, of: &impl kube::Resource) -> usize {
    if of.meta().deletion_timestamp.is_some() { 0 } else { replicas.try_into().unwrap_or(0) }
}

impl Survey {
    pub fn of(objects: Objects<'_>, now: Timestamp) -> Self {
        let claims = objects.pending_claims(now);
        let changes_at = claims.iter().map(|claim| claim.expires).min();
        let mut survey = Self { members: Vec::new(), groups: Vec::new(), claims, changes_at, now };
        let sets = survey.add_groups(objects);
        // A deleted Machine that never had a Node takes nothing out of service.
        let machines = objects.machines.iter();
        let mut machines: Vec<_> =
            machines.filter(|it| !it.is_deleting() || it.node_ref().is_some()).collect();
        machines.sort_by_key(|machine| &machine.metadata.name);

        let mut by_set = HashMap::<&str, Vec<usize>>::new();
        for (index, machine) in machines.into_iter().enumerate() {
            let owner = machine.controller().and_then(|owner| sets.get(owner.uid.as_str()));
            let wait = owner.map_or(0, |(set, _)| set.spec.min_ready_seconds);
            let member = survey.examine(objects, machine, wait);
            survey.members.push(Member { group: owner.map(|(_, group)| *group), ..member });
            if let Some((set, group)) = owner {
                survey.groups[*group].members.push(index);
                let of_set = by_set.entry(meta::uid(&set.metadata)).or_default();
                of_set.extend((!machine.is_deleting()).then_some(index));
            }
        }
        for (uid, members) in by_set {
            let (set, group) = sets[uid];
            survey.add_surplus(set, group, members);
        }
        survey
    }

    /// Gives each set and the index of its group, by the set's UID.
    fn add_groups<'a>(
        &mut self,
        objects: Objects<'a>,
    ) -> HashMap<&'a str, (&'a MachineSet, usize)> {
        let mut groups = HashMap::new();
        let mut sets = HashMap::new();
        for set in objects.sets.iter().map(AsRef::as_ref) {
            let owner = set.controller().map(|owner| owner.uid.as_str());
            let deployment =
                objects.deployments.iter().find(|it| Some(meta::uid(&it.metadata)) == owner);
            let uid = meta::uid(deployment.map_or(&set.metadata, |it| &it.metadata));
            let group = *groups.entry(uid).or_insert_with(|| {
                let (title, template, replicas) = match deployment {
                    Some(it) => (
                        format!("MachineDeployment {}", it.name_any()),
                        &it.spec.template,
                        count(it.spec.replicas, &**it),
                    ),
                    None => (
                        format!("MachineSet {}", set.name_any()),
                        &set.spec.template,
                        count(set.spec.replicas, set),
                    ),
                };
                self.groups.push(Group {
                    title,
                    is_deployment: deployment.is_some(),
                    template: template.clone(),
                    replicas,
                    members: Vec::new(),
                    unchosen: 0,
                    is_stuck: false,
                });
                self.groups.len() - 1
            });
            let has = |type_| {
                set.status
                    .as_ref()
                    .and_then(|it| it.conditions.get(type_))
                    .is_some_and(|it| it.is_true())
            };
            self.groups[group].is_stuck |= has(REPLICA_FAILURE) || has(WAITING);
            sets.insert(meta::uid(&set.metadata), (set, group));
        }
        sets
    }

    fn examine(&mut self, objects: Objects<'_>, machine: &Arc<Machine>, wait: i32) -> Member {
        let (name, node) = (machine.node_ref())
            .and_then(|to| {
                let node = (objects.node)(to.name.as_deref()?)?;
                let is_own = to.uid.as_ref().is_none_or(|uid| *uid == node.uid);
                is_own.then_some((to.name.clone()?, node))
            })
            .unzip();
        let available_at = node
            .as_ref()
            .and_then(|node| machine_api::available_at(node.ready_since?, wait, self.now));
        self.changes_at = sooner(self.changes_at, available_at);
        let is_claimed = self.claims.iter().any(|it| it.machine == meta::name(&machine.metadata));
        let outage = match outage(Some(machine), node.as_ref().map(|node| node.facts)) {
            None | Some(Outage::Starting) if is_claimed => Some(Outage::Claimed),
            outage => outage.or(available_at.map(|_| Outage::Starting)),
        };
        let own = protecting_annotation(|key| machine.annotations().get(key));
        let (zone, protected_by) = node.map(|it| (it.zone, it.protected_by)).unwrap_or_default();
        Member {
            machine: machine.clone(),
            node: name,
            zone: machine.label(labels::ZONE).map(Into::into).or(zone).unwrap_or_default(),
            outage,
            protected_by: own.map(|_| format!("Machine {}", machine.name_any())).or(protected_by),
            group: None,
        }
    }

    /// Counts the Machines that a set which was scaled down has yet to delete. It deletes marked ones
    /// first, then those with no Node, and then any.
    fn add_surplus(&mut self, set: &MachineSet, group: usize, mut members: Vec<usize>) {
        let surplus = members.len().saturating_sub(count(set.spec.replicas, set));
        if surplus == 0 {
            return;
        }
        let rank = |member: &Member| {
            let marks = names::DELETE_MACHINE.map(|key| member.machine.annotation(key));
            let is_marked = marks.iter().flatten().any(|value| !value.is_empty());
            (marks.contains(&Some(ROLLOUT_MARK)), is_marked, member.node.is_none())
        };
        members.sort_by_key(|index| Reverse(rank(&self.members[*index])));
        for index in members.into_iter().take(surplus) {
            let member = &mut self.members[index];
            match rank(member) {
                (_, _, true) => {}
                (_, true, _) if member.is_out() => {}
                (_, true, _) => member.outage = Some(Outage::ScaledDown),
                _ => self.groups[group].unchosen += 1,
            }
        }
    }

    pub fn index_of(&self, machine: &str) -> Option<usize> {
        self.members.binary_search_by(|it| meta::name(&it.machine.metadata).cmp(machine)).ok()
    }

    pub fn members_of<'a>(&'a self, group: &'a Group) -> impl Iterator<Item = &'a Member> + Clone {
        group.members.iter().map(|index| &self.members[*index])
    }

    /// How far the group is below its size, even with the Machines that are out of service.
    pub fn lacking(&self, group: &Group) -> usize {
        let starting = self.members_of(group).filter(|it| it.outage == Some(Outage::Starting));
        group.replicas.saturating_sub(group.members.len() - starting.count())
    }

    /// What the group lacks, by the names of the starting Machines as far as it has any.
    pub fn absences(&self, group: &Group) -> Vec<Absence> {
        let starting = self.members_of(group).filter(|it| it.outage == Some(Outage::Starting));
        let starting =
            starting.map(|it| Absence { name: it.machine.name_any(), outage: it.outage });
        let nameless = Absence { name: group.title.clone(), outage: None };
        starting.take(self.lacking(group)).chain([nameless]).collect()
    }

    /// How many are out of service in the group's name, and not in a Machine's.
    pub fn missing(&self, group: &Group) -> usize {
        self.lacking(group) + group.unchosen
    }

    /// Where the group's [missing](Self::missing) Machines may be.
    pub fn missing_zones(&self, group: &Group) -> BTreeSet<String> {
        let placed = self.members_of(group).filter(|it| !it.zone.is_empty());
        let starting = placed.clone().filter(|it| it.outage == Some(Outage::Starting));
        let are_known = group.unchosen == 0 && starting.clone().count() >= self.lacking(group);
        let zone = |member: &Member| member.zone.clone();
        let zones: BTreeSet<_> =
            if are_known { starting.map(zone).collect() } else { placed.map(zone).collect() };
        if zones.is_empty() { [String::new()].into() } else { zones }
    }

    /// Leaves out Machines that have failed, never joined or cannot be made, which may be a scale-up that a full cloud
    /// will refuse for weeks.
    pub fn shortfall<'a>(&'a self, group: &'a Group) -> Shortfall<'a> {
        let is_booting = |it: &&Member| {
            let machine = &it.machine;
            let is_young = self.now < after(machine.created(), LONGEST_BOOT);
            it.outage == Some(Outage::Starting)
                && (it.node.is_some() || (is_young && !machine.is_in(Phase::Failed)))
        };
        let unmade =
            if group.is_stuck { 0 } else { group.replicas.saturating_sub(group.members.len()) };
        let coming = self.members_of(group).filter(is_booting).count() + unmade;
        Shortfall {
            title: &group.title,
            count: self.lacking(group).min(coming) + group.unchosen,
            nodes: self.members_of(group).filter_map(|it| it.node.as_deref()).collect(),
            template: &group.template,
        }
    }
}
