//! Sends Events in the background, so that nothing waits for one.

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{self as core, EventSource},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use kit_plan::Event;
use kube::{Resource, api::PostParams};
use tokio::sync::mpsc;

use crate::Requests;

/// Beyond this backlog Events are only logged.
const MOST_WAITING: usize = 2000;
const AT_ONCE: usize = 8;

pub struct Events {
    queue: mpsc::Sender<Box<core::Event>>,
    component: &'static str,
}

impl Events {
    pub fn start(api: Requests, component: &'static str) -> Self {
        let (sender, mut waiting) = mpsc::channel::<Box<core::Event>>(MOST_WAITING);
        tokio::spawn(async move {
            let waiting = futures::stream::poll_fn(|context| waiting.poll_recv(context));
            let api = &api;
            let send = |event: Box<core::Event>| async move {
                let namespace = event.metadata.namespace.as_deref().unwrap_or_default();
                let events = kube::Api::<core::Event>::namespaced(api.client().clone(), namespace);
                if let Err(error) = api.send(events.create(&PostParams::default(), &event)).await {
                    tracing::debug!(%error, "cannot send an Event");
                }
            };
            waiting.for_each_concurrent(AT_ONCE, send).await;
        });
        Self { queue: sender, component }
    }

    /// Logs the event, and queues it for the API server.
    pub fn tell<K: Resource<DynamicType = ()>>(&self, about: &K, event: Event) {
        self.tell_of(about.object_ref(&()), event);
    }

    pub fn tell_of(&self, to: core::ObjectReference, event: Event) {
        let (kind, namespace, name) =
            (to.kind.as_deref(), to.namespace.as_deref(), to.name.as_deref());
        let reason = event.reason;
        if event.is_warning {
            tracing::warn!(kind, namespace, name, reason, "{}", event.message);
        } else {
            tracing::info!(kind, namespace, name, reason, "{}", event.message);
        }
        let now = Some(Time(Timestamp::now()));
        let prefix: String = name.unwrap_or_default().chars().take(200).collect();
        let _ = self.queue.try_send(Box::new(core::Event {
            metadata: ObjectMeta {
                name: Some(format!(
                    "{}.{:x}",
                    prefix.trim_end_matches(['-', '.']),
                    fastrand::u64(..)
                )),
                // Where the API server wants those about an object of the whole cluster.
                namespace: Some(namespace.unwrap_or("default").into()),
                ..ObjectMeta::default()
            },
            type_: Some(if event.is_warning { "Warning" } else { "Normal" }.into()),
            reason: Some(reason.into()),
            message: Some(event.message),
            involved_object: to,
            source: Some(EventSource { component: Some(self.component.into()), host: None }),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            ..core::Event::default()
        }));
    }

    /// Tells that the controller cannot work on an object.
    pub fn tell_unreadable<K: Resource<DynamicType = ()>>(&self, about: &K, why: &str) {
        self.tell(
            about,
            Event::warning(
                "FailedValidate",
                format!("It is left alone until this is mended: {why}"),
            ),
        );
    }
}
