//! Orphans: instances that bear a Machine's UID, and have no Machine.
//!
//! ```text
//! places ─ List ─> suspects ─ listed again ─> orphans ─ a person's request ─> Delete
//! ```

mod report;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use actuator_api::{
    Attempt, Deletion, Description, ErrorKind, InstanceState, Listed, ProviderId, Reply, Request,
};
use jiff::Timestamp;
use kit_plan::{
    text::shorten,
    time::{after, sooner},
};
use machine_api::{Machine, MachineSet, fleet::Orphan};

pub use self::report::{Stored, Update};
use crate::{node::Nodes, place::Place, routing::Cluster};

/// How long an account is still searched once no Machine or set names it.
const PLACE_KEPT: Duration = Duration::from_secs(3600);
/// The least time between two listings that make an orphan, and between two calls to delete one.
const PAUSE: Duration = Duration::from_secs(2);

/// Who could own an instance.
#[derive(Clone, Copy)]
pub struct Observed<'a> {
    /// All that the controller watches.
    pub machines: &'a [Arc<Machine>],
    pub nodes: &'a dyn Nodes,
    /// The namespace that it watches. Empty for all.
    pub namespace: &'a str,
}

/// What came of looking in one place.
pub enum Finding {
    Rows(Arc<Description>, Arc<[Listed]>),
    /// Why it could not be listed.
    Blind(String),
}

/// A call to delete an orphan. Its scope is that of the place.
#[derive(Clone, Debug)]
pub struct Order {
    pub orphan: Orphan,
    pub place: Place,
    pub request: Request,
}

#[derive(Clone, Debug, Default)]
struct Suspect {
    orphan: Orphan,
    /// `None` for one read from the stored report, until it is listed again.
    place: Option<Place>,
    /// While it may only be a deleted Machine's instance in a listing that lags.
    doubt_until: Option<Timestamp>,
    /// The checkpoint, once `Delete` has been called. Its parts may outlive its row.
    deleting: Option<String>,
    /// Whether it is a Ready Node of the control plane.
    is_control_plane: bool,
}

/// What is remembered from one survey to the next.
#[derive(Debug, Default)]
pub struct Census {
    /// When a Machine or set last named each.
    places: HashMap<Place, Timestamp>,
    suspects: Vec<Suspect>,
    blind_spots: Vec<String>,
    /// Requests that have had their answer, until they are taken out of the ConfigMap.
    answered: Vec<(Orphan, Answer)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Answer {
    Deleted,
    Declined,
}

/// The UIDs and provider IDs of all Machines.
struct Owners<'a>(HashSet<&'a str>, Observed<'a>);

impl<'a> Owners<'a> {
    fn of(seen: Observed<'a>) -> Self {
        let marks = seen.machines.iter().flat_map(|m| m.provider_id().into_iter().chain([m.uid()]));
        Self(marks.collect(), seen)
    }

    fn own(&self, uid: &str, provider_id: &str) -> bool {
        let Self(marks, seen) = self;
        // Another controller may serve another namespace from the same account.
        let is_unwatched = |key: &str| key.split('/').next() != Some(seen.namespace);
        marks.contains(uid)
            || marks.contains(provider_id)
            || !seen.namespace.is_empty()
                && (seen.nodes.with_provider_id(provider_id).iter())
                    .any(|node| node.machine().is_some_and(is_unwatched))
    }
}

impl Census {
    /// Goes on from what an earlier leader reported.
    pub fn resume(stored: &Stored) -> Self {
        let known = |orphan| Suspect { orphan, ..Suspect::default() };
        let report = stored.report();
        let suspects = report.orphans.into_iter().map(known).collect();
        Self { suspects, blind_spots: report.blind_spots, ..Self::default() }
    }

    /// The places to look in, those still in use first. One listing serves all of an account.
    pub fn places(
        &mut self,
        machines: &[Arc<Machine>],
        sets: &[Arc<MachineSet>],
        cluster: &Cluster,
        now: Timestamp,
    ) -> Vec<Place> {
        let machines = machines.iter().filter(|machine| machine.other_authority().is_none());
        let of_set = |set: &Arc<MachineSet>| {
            let namespace = set.metadata.namespace.as_deref()?;
            Place::of_template(namespace, &set.spec.template, cluster)
                .filter(|_| set.other_authority().is_none())
        };
        let named = machines.filter_map(|machine| Place::of_machine(machine, cluster));
        self.places.extend(named.chain(sets.iter().filter_map(of_set)).map(|place| (place, now)));
        let suspects = &self.suspects;
        self.places
            .retain(|place, named| now < after(*named, PLACE_KEPT) || any_in(suspects, place));
        let mut places: Vec<_> = self.places.iter().collect();
        places.sort_by_key(|(place, named)| (std::cmp::Reverse(**named), place.spec.as_str()));
        places.into_iter().map(|(place, _)| place.clone()).collect()
    }

    /// Takes in a survey of the places that were given at `began`.
    pub fn count(&mut self, findings: Vec<(Place, Finding)>, seen: Observed<'_>, began: Timestamp) {
        let owners = Owners::of(seen);
        let mut before = std::mem::take(&mut self.suspects);
        let mut unseen = Vec::new();
        self.blind_spots.clear();
        for (place, finding) in findings {
            match finding {
                Finding::Rows(provider, rows) => {
                    for orphan in rows.iter().filter_map(|row| stray(row, &owners)) {
                        let (provider, window) =
                            (provider.name.clone(), provider.behaviour.visibility_window);
                        let namespace = place.namespace.clone();
                        let orphan = Orphan { provider, namespace, since: began, ..orphan };
                        self.note(orphan, &place, window, &mut before);
                    }
                }
                // Credentials that nothing names any more must not go on failing to log in.
                Finding::Blind(_)
                    if self.places.get(&place) != Some(&began) && !any_in(&before, &place) =>
                {
                    self.places.remove(&place);
                }
                Finding::Blind(why) => {
                    self.blind_spots.push(shorten(why));
                    unseen.push(place.namespace);
                }
            }
        }
        let may_remain = |s: &Suspect| {
            s.deleting.is_some() || s.doubt_until.is_none() && unseen.contains(&s.orphan.namespace)
        };
        self.suspects.extend(before.into_iter().filter(may_remain));
        self.suspects.retain(|s| !owners.own(&s.orphan.machine_uid, &s.orphan.provider_id));
        for suspect in &mut self.suspects {
            let nodes = seen.nodes.with_provider_id(&suspect.orphan.provider_id);
            suspect.is_control_plane =
                nodes.iter().any(|it| it.is_control_plane() && it.is_ready());
        }
        self.blind_spots.sort();
        self.blind_spots.dedup();
    }

    fn note(&mut self, new: Orphan, place: &Place, window: Duration, before: &mut Vec<Suspect>) {
        // Two accounts may see one instance.
        if self.suspects.iter().any(|suspect| suspect.orphan.is_same(&new)) {
            return;
        }
        let (place, now) = (Some(place.clone()), new.since);
        self.suspects.push(match before.iter().position(|old| old.orphan.is_same(&new)) {
            Some(index) => {
                let old = before.swap_remove(index);
                Suspect {
                    orphan: Orphan { since: old.orphan.since, error: old.orphan.error, ..new },
                    place,
                    doubt_until: old.doubt_until.filter(|until| now < *until),
                    ..old
                }
            }
            None => {
                let doubt_until = Some(after(now, window.max(PAUSE)));
                Suspect { orphan: new, place, doubt_until, ..Suspect::default() }
            }
        });
    }

    /// The requests that have had no answer yet.
    pub fn open<'a>(&self, requests: &'a [Orphan]) -> Vec<&'a Orphan> {
        requests.iter().filter(|r| !self.answered.iter().any(|(a, _)| a.is_same(r))).collect()
    }

    /// When to survey again, if sooner than at the next resync.
    pub fn due(&self, requests: &[Orphan], now: Timestamp) -> Option<Timestamp> {
        let doubted = self.suspects.iter().filter_map(|suspect| suspect.doubt_until).min();
        sooner(doubted, (!self.open(requests).is_empty()).then(|| after(now, PAUSE)))
    }

    /// The calls that `requests` ask for. The survey just counted must have been made after they were
    /// read, and against Machines read from the API server.
    pub fn orders(&mut self, requests: &[Orphan]) -> Vec<Order> {
        for suspect in &mut self.suspects {
            if !requests.iter().any(|request| request.is_same(&suspect.orphan)) {
                suspect.deleting = None;
            }
        }
        let mut orders = Vec::<Order>::new();
        for request in self.open(requests) {
            match self.suspects.iter_mut().find(|suspect| suspect.orphan.is_same(request)) {
                Some(Suspect { doubt_until: Some(_), .. }) => {}
                Some(Suspect { orphan, is_control_plane: true, deleting: None, .. }) => {
                    let why = "It is a Ready Node of the control plane; delete that Node first";
                    orphan.error = Some(why.into());
                    self.answered.push((request.clone(), Answer::Declined));
                }
                Some(_) if orders.iter().any(|order| order.orphan.is_same(request)) => {}
                Some(Suspect { orphan, place: Some(place), deleting, .. }) => {
                    let request = deletion(orphan, deleting.get_or_insert_default());
                    orders.push(Order { orphan: orphan.clone(), place: place.clone(), request });
                }
                unreachable => {
                    if let Some(suspect) = unreachable {
                        suspect.orphan.error = Some("Its account cannot be listed just now".into());
                    }
                    self.answered.push((request.clone(), Answer::Declined));
                }
            }
        }
        orders
    }

    /// Takes in the reply to an order. Once that is "gone", the orphan is forgotten.
    pub fn absorb(&mut self, orphan: &Orphan, reply: Reply<Deletion>) {
        let Some(index) = self.suspects.iter().position(|s| s.orphan.is_same(orphan)) else {
            return;
        };
        let suspect = &mut self.suspects[index];
        suspect.deleting = reply.checkpoint.or(suspect.deleting.take());
        suspect.orphan.error = reply.outcome.as_ref().err().map(|e| shorten(e.to_string()));
        match reply.outcome {
            Ok(Deletion::Gone) => {
                self.answered.push((self.suspects.remove(index).orphan, Answer::Deleted));
            }
            Ok(Deletion::InProgress(_)) => {}
            Err(error) if [ErrorKind::Unavailable, ErrorKind::Throttled].contains(&error.kind) => {}
            Err(_) => self.answered.push((orphan.clone(), Answer::Declined)),
        }
    }

    pub fn orphans(&self) -> impl Iterator<Item = &Orphan> {
        self.suspects.iter().filter(|s| s.doubt_until.is_none()).map(|s| &s.orphan)
    }
}

fn any_in(suspects: &[Suspect], place: &Place) -> bool {
    suspects.iter().any(|suspect| suspect.place.as_ref() == Some(place))
}

/// A row with no UID may be the installer's or another controller's: they use the cluster's tag too.
fn stray(row: &Listed, owners: &Owners) -> Option<Orphan> {
    let (uid, instance) = (row.machine_uid.as_deref()?, &row.instance);
    let id = instance.provider_id.as_ref().map_or("", ProviderId::as_str);
    if instance.state == InstanceState::Terminated || owners.own(uid, id) {
        return None;
    }
    let node = owners.1.nodes.with_provider_id(id).into_iter().map(|node| node.name.clone()).min();
    Some(Orphan {
        provider_id: id.into(),
        machine_name: row.machine_name.clone(),
        machine_uid: uid.into(),
        state: instance.cloud_state.clone(),
        node,
        ..Orphan::default()
    })
}

/// The request that the lost Machine would have made, so that the provider checks ownership as ever.
fn deletion(orphan: &Orphan, checkpoint: &str) -> Request {
    Request {
        machine: actuator_api::Machine {
            namespace: orphan.namespace.clone(),
            name: orphan.machine_name.clone(),
            uid: orphan.machine_uid.clone(),
            provider_id: Some(&orphan.provider_id).filter(|id| !id.is_empty()).map(ProviderId::new),
            ..actuator_api::Machine::default()
        },
        attempt: Attempt { checkpoint: checkpoint.into(), ..Attempt::default() },
        ..Request::default()
    }
}
