//! One watch of Nodes and one of pods, boiled down to what each kubelet needs to know.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fmt::Debug,
    sync::Arc,
};

use k8s_openapi::{
    api::core::v1::{Container, Node, Pod},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    runtime::watcher::{Config, Event},
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use crate::{kubernetes, record::Record};

/// The Node that has one name, and the pods that are bound to that name.
#[derive(Clone, Default, PartialEq)]
pub struct View {
    pub node: Option<NodeView>,
    /// By UID, and only those that wait for their kubelet.
    pub pods: BTreeMap<String, Arc<PodView>>,
}

#[derive(Clone, PartialEq)]
pub struct NodeView {
    pub uid: String,
    pub version: String,
    provider_id: Option<String>,
    /// `None` for Unknown.
    pub ready: Option<bool>,
}

#[derive(PartialEq)]
pub struct PodView {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub version: String,
    pub deleting: bool,
    pub started_at: Option<Time>,
    pub containers: Vec<ContainerView>,
    pub init_containers: Vec<ContainerView>,
}

#[derive(PartialEq)]
pub struct ContainerView {
    pub name: String,
    pub image: String,
    /// False for an init container, unless it is a sidecar.
    pub keeps_running: bool,
}

impl NodeView {
    pub fn of(node: &Node) -> Self {
        let mut conditions = node.status.iter().flat_map(|s| s.conditions.iter().flatten());
        let ready = conditions.find(|condition| condition.type_ == "Ready");
        Self {
            uid: node.uid().unwrap_or_default(),
            version: node.resource_version().unwrap_or_default(),
            provider_id: node.spec.as_ref().and_then(|spec| spec.provider_id.clone()),
            ready: ready.and_then(|condition| condition.status.to_lowercase().parse().ok()),
        }
    }

    pub fn is_of(&self, record: &Record) -> bool {
        self.provider_id.as_deref() == Some(record.provider_id().as_str())
    }
}

impl PodView {
    /// `None` if the pod needs nothing from its kubelet.
    fn waiting(pod: &Pod) -> Option<Self> {
        let (spec, status) = (pod.spec.as_ref()?, pod.status.as_ref()?);
        let deleting = pod.metadata.deletion_timestamp.is_some();
        let mut conditions = status.conditions.iter().flatten();
        let waits = match status.phase.as_deref() {
            // One with neither grace nor finalizers remains if its last DELETE was cut short.
            _ if deleting => {
                pod.metadata.deletion_grace_period_seconds != Some(0) || pod.finalizers().is_empty()
            }
            Some("Succeeded" | "Failed") => false,
            Some("Running") => !conditions.any(|c| c.type_ == "Ready" && c.status == "True"),
            _ => true,
        };
        let view = |container: &Container, init: bool| ContainerView {
            name: container.name.clone(),
            image: container.image.clone().unwrap_or_default(),
            keeps_running: !init || container.restart_policy.as_deref() == Some("Always"),
        };
        waits.then(|| Self {
            namespace: pod.namespace().unwrap_or_default(),
            name: pod.name_any(),
            uid: pod.uid().unwrap_or_default(),
            version: pod.resource_version().unwrap_or_default(),
            deleting,
            started_at: status.start_time.clone(),
            containers: spec.containers.iter().map(|c| view(c, false)).collect(),
            init_containers: spec.init_containers.iter().flatten().map(|c| view(c, true)).collect(),
        })
    }
}

/// A kind of object that shows in the views.
trait Viewed: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static {
    fn node_name(&self) -> Option<&str>;
    fn show(&self, view: &mut View);
    /// Takes out the objects of this kind whose UIDs are `gone`.
    fn hide(view: &mut View, gone: impl Fn(&String) -> bool);
}

impl Viewed for Node {
    fn node_name(&self) -> Option<&str> {
        self.metadata.name.as_deref()
    }

    fn show(&self, view: &mut View) {
        view.node = Some(NodeView::of(self));
    }

    fn hide(view: &mut View, gone: impl Fn(&String) -> bool) {
        view.node.take_if(|node| gone(&node.uid));
    }
}

impl Viewed for Pod {
    fn node_name(&self) -> Option<&str> {
        self.spec.as_ref()?.node_name.as_deref()
    }

    fn show(&self, view: &mut View) {
        let uid = self.uid().unwrap_or_default();
        match PodView::waiting(self) {
            Some(pod) => view.pods.insert(uid, Arc::new(pod)),
            None => view.pods.remove(&uid),
        };
    }

    fn hide(view: &mut View, gone: impl Fn(&String) -> bool) {
        view.pods.retain(|uid, _| !gone(uid));
    }
}

/// The views that show something or have a subscriber, by Node name.
#[derive(Clone, Default)]
pub struct Views(Arc<Mutex<HashMap<String, watch::Sender<View>>>>);

fn is_needed(view: &watch::Sender<View>) -> bool {
    view.receiver_count() > 0 || *view.borrow() != View::default()
}

impl Views {
    /// Returns once every Node and bound pod has been listed.
    pub async fn start(client: &Client) -> anyhow::Result<Self> {
        let views = Self::default();
        tokio::try_join!(
            views.clone().follow::<Node>(client, Config::default()),
            views.clone().follow::<Pod>(client, Config::default().fields("spec.nodeName!=")),
        )?;
        Ok(views)
    }

    pub fn subscribe(&self, node_name: &str) -> watch::Receiver<View> {
        let mut views = self.0.lock();
        // A kubelet that stops while it has no Node leaves an empty view behind.
        if views.len() == views.capacity() {
            views.retain(|_, view| is_needed(view));
        }
        views.entry(node_name.into()).or_default().subscribe()
    }

    fn change(&self, node_name: &str, change: impl FnOnce(&mut View)) {
        let mut views = self.0.lock();
        let view = views.entry(node_name.into()).or_default();
        view.send_modify(change);
        if !is_needed(view) {
            views.remove(node_name);
        }
    }

    async fn follow<K: Viewed>(self, client: &Client, config: Config) -> anyhow::Result<()> {
        let mut listed = HashSet::new();
        kubernetes::follow(Api::<K>::all(client.clone()), config, move |event| match event {
            Event::Init => listed.clear(),
            Event::InitApply(object) => {
                listed.extend(object.uid());
                self.show(&object);
            }
            Event::InitDone => {
                let listed = std::mem::take(&mut listed);
                let names: Vec<String> = self.0.lock().keys().cloned().collect();
                for name in names {
                    self.change(&name, |view| K::hide(view, |uid| !listed.contains(uid)));
                }
            }
            Event::Apply(object) => self.show(&object),
            Event::Delete(object) => {
                let gone = |uid: &String| object.meta().uid.as_ref() == Some(uid);
                self.change(object.node_name().unwrap_or_default(), |view| K::hide(view, gone));
            }
        })
        .await
    }

    fn show(&self, object: &impl Viewed) {
        self.change(object.node_name().unwrap_or_default(), |view| object.show(view));
    }
}
