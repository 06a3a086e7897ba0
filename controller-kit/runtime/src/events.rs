//! Sends Events in the background, so that nothing waits for one.
//!
//! kube-runtime's `Recorder` writes to `events.k8s.io`, which the shipped roles do not grant.

use std::sync::{Arc, OnceLock};

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{self as core, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use kit_plan::Event;
use kube::api::PostParams;
use tokio::sync::mpsc;

use crate::Api;

/// Beyond this backlog Events are only logged.
const MOST_WAITING: usize = 2000;
const AT_ONCE: usize = 8;

/// Its task starts with the first Event.
pub(crate) type EventQueue = Arc<OnceLock<mpsc::Sender<Box<core::Event>>>>;

impl Api {
    /// Logs the event, and queues it for the API server.
    pub fn record_event(&self, about: ObjectReference, event: Event) {
        let kind = about.kind.as_deref();
        let (namespace, name) = (about.namespace.as_deref(), about.name.as_deref());
        let reason = event.reason;
        if event.is_warning {
            tracing::warn!(parent: None, kind, namespace, name, reason, "{}", event.message);
        } else {
            tracing::info!(parent: None, kind, namespace, name, reason, "{}", event.message);
        }
        let now = Some(Time(Timestamp::now()));
        let prefix: String = name.unwrap_or_default().chars().take(200).collect();
        let metadata = ObjectMeta {
            name: Some(format!("{}.{:x}", prefix.trim_end_matches(['-', '.']), fastrand::u64(..))),
            // The API server wants Events about a cluster-scoped object in `default`.
            namespace: Some(namespace.unwrap_or("default").into()),
            ..ObjectMeta::default()
        };
        let _ = self.events.get_or_init(|| self.start_sending()).try_send(Box::new(core::Event {
            metadata,
            type_: Some(if event.is_warning { "Warning" } else { "Normal" }.into()),
            reason: Some(reason.into()),
            message: Some(event.message),
            involved_object: about,
            source: Some(EventSource { component: Some(self.component.into()), host: None }),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            ..core::Event::default()
        }));
    }

    fn start_sending(&self) -> mpsc::Sender<Box<core::Event>> {
        let (sender, mut waiting) = mpsc::channel::<Box<core::Event>>(MOST_WAITING);
        let api = self.clone();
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
        sender
    }
}
