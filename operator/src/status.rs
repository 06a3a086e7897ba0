//! What a pass has found, in the form of a ClusterOperator's status.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::objects::{COMPONENT, Id};

/// Reasons for which a container waits in the normal course of things.
const STARTING: [&str; 2] = ["ContainerCreating", "PodInitializing"];
const LONGEST_DETAIL: usize = 300;

#[derive(Debug, Default)]
pub(crate) struct Report {
    /// Why passes do not get to their end. Nothing else is then known.
    pub failure: Option<String>,
    /// Why the sources cannot be used.
    pub bad_source: Option<String>,
    /// Whether there is a setup to follow, be it only the last good one.
    pub has_setup: bool,
    /// What of another Machine API's is in the way.
    pub obstacles: Vec<String>,
    /// OpenShift's workloads that configure nodes, if ours are wanted too.
    pub config_rivals: Vec<String>,
    /// Writes that the API server refused.
    pub refusals: Vec<String>,
    pub unmanaged: Vec<Id>,
    pub workloads: Vec<Workload>,
    pub related: Vec<Id>,
}

/// One Deployment.
#[derive(Debug, Default)]
pub(crate) struct Workload {
    name: String,
    component: String,
    image: String,
    is_serving: bool,
    is_rolled_out: bool,
    is_stuck: bool,
    /// Why a pod of it does not run, if that is known.
    hitch: Option<String>,
}

impl Workload {
    pub fn missing(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub fn of(deployment: &Value, pods: &[Value]) -> Self {
        let (metadata, status) = (&deployment["metadata"], &deployment["status"]);
        let template = &deployment["spec"]["template"];
        let count = |field: &str| status[field].as_i64().unwrap_or(0);
        let is_seen = Some(count("observedGeneration")) >= metadata["generation"].as_i64();
        let progress = &condition(status, "Progressing")["reason"];
        let is_serving = count("availableReplicas") > 0;
        let is_all_new =
            count("updatedReplicas") > 0 && count("updatedReplicas") == count("replicas");
        let refused = condition(status, "ReplicaFailure")["message"].as_str().map(Into::into);
        let component = text(&template["metadata"]["labels"][COMPONENT]);
        let mut own_pods =
            pods.iter().filter(|pod| pod["metadata"]["labels"][COMPONENT] == component);
        Self {
            name: text(&metadata["name"]).into(),
            component: component.into(),
            image: text(&template["spec"]["containers"][0]["image"]).into(),
            is_serving,
            // A pod that moves to another node later is no rollout.
            is_rolled_out: is_seen
                && is_all_new
                && (is_serving || progress == "NewReplicaSetAvailable"),
            is_stuck: is_seen && progress == "ProgressDeadlineExceeded",
            hitch: refused.or_else(|| own_pods.find_map(hitch)),
        }
    }

    fn is(&self, state: &str) -> String {
        let hitch = self.hitch.as_ref().map(|hitch| format!(" ({hitch})")).unwrap_or_default();
        format!("Deployment {} {state}{hitch}", self.name)
    }
}

/// It quotes no container's output, and nothing that changes with each restart.
fn hitch(pod: &Value) -> Option<String> {
    let name = text(&pod["metadata"]["name"]);
    let scheduled = condition(&pod["status"], "PodScheduled");
    let container = &pod["status"]["containerStatuses"][0];
    let waits_for = container["state"]["waiting"]["reason"].as_str();
    if scheduled["status"] == "False" {
        let why: String = text(&scheduled["message"]).chars().take(LONGEST_DETAIL).collect();
        Some(format!("pod {name} cannot be scheduled: {why}"))
    } else if container["ready"] == false && container["restartCount"].as_i64() > Some(0) {
        Some(format!("pod {name} keeps failing; see its log"))
    } else {
        Some(format!("pod {name}: {}", waits_for.filter(|reason| !STARTING.contains(reason))?))
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn condition<'a>(status: &'a Value, type_: &str) -> &'a Value {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
}

/// Something out of the ordinary: a reason, and a message.
type Finding = Option<(&'static str, String)>;

fn finding(reason: &'static str, lines: impl IntoIterator<Item = String>) -> Finding {
    let lines: Vec<_> = lines.into_iter().collect();
    (!lines.is_empty()).then(|| (reason, lines.join("; ")))
}

impl Report {
    pub fn is_settled(&self) -> bool {
        self.progressing().is_none() && self.unavailable().is_none() && self.refusals.is_empty()
    }

    fn waiting(&self) -> Finding {
        let (reason, obstacles) = finding("WaitingForIncumbent", self.obstacles.clone())?;
        let way_out = "Stop the other operator, and then set takeOver: true in the ConfigMap \
                       millwright-operator; see docs/migrating.md";
        Some((reason, format!("Another Machine API is in place: {obstacles}. {way_out}")))
    }

    fn unavailable(&self) -> Finding {
        let down = self.workloads.iter().filter(|it| !it.is_serving);
        let unknown = self.bad_source.clone().filter(|_| !self.has_setup);
        self.waiting()
            .or_else(|| finding("InvalidConfiguration", unknown))
            .or_else(|| finding("NoPodReady", down.map(|it| it.is("has no ready pod"))))
    }

    fn progressing(&self) -> Finding {
        let rolling = self.workloads.iter().filter(|it| !it.is_rolled_out);
        let lines = rolling.map(|it| it.is(format!("is rolling out {}", it.image).trim_end()));
        self.waiting().or_else(|| finding("RollingOut", lines))
    }

    fn degraded(&self) -> Finding {
        let kept = if self.has_setup { ". The last good configuration stays in force" } else { "" };
        let bad_source = self.bad_source.iter().map(|problem| format!("{problem}{kept}"));
        let stuck = self.workloads.iter().filter(|it| it.is_stuck).map(|it| {
            let old = if it.is_serving { ", and its old pod still serves" } else { "" };
            it.is(&format!("has not become ready with {}{old}", it.image))
        });
        let rivals = (!self.config_rivals.is_empty()).then(|| {
            format!(
                "Node configuration is not deployed beside OpenShift's {}. Remove those, or machineConfigOperator \
                 from images.json; see docs/machine-config.md",
                self.config_rivals.join(", ")
            )
        });
        finding("APIRequestFailed", self.failure.clone())
            .or_else(|| finding("InvalidConfiguration", bad_source))
            .or_else(|| finding("WriteRefused", self.refusals.clone()))
            .or_else(|| finding("RolloutStuck", stuck))
            .or_else(|| finding("IncumbentConfiguresNodes", rivals))
    }

    /// The status that follows `old`.
    pub fn status(&self, old: &Value, version: &str, namespace: &str, now: Timestamp) -> Value {
        let unmanaged = self.unmanaged.iter().map(|id| format!("{id} is marked unmanaged"));
        let serving = match self.workloads.is_empty() {
            true => "Neither the platform nor the settings name a provider, so nothing is deployed",
            false => "The controller and its providers are serving",
        };
        let findings = [
            ("Available", true, self.unavailable(), serving),
            ("Progressing", false, self.progressing(), ""),
            ("Degraded", false, self.degraded(), ""),
            ("Upgradeable", true, finding("Unmanaged", unmanaged), ""),
        ];
        let conditions = findings.map(|(type_, usually, finding, usual_message)| {
            let before = condition(old, type_);
            let (status, (reason, message)) = match finding {
                Some(finding) => (if usually { "False" } else { "True" }, finding),
                None if self.failure.is_some() && before.is_object() => return before.clone(),
                None if self.failure.is_some() => ("Unknown", ("APIRequestFailed", String::new())),
                None => (if usually { "True" } else { "False" }, ("AsExpected", usual_message.into())),
            };
            let since = before["lastTransitionTime"].as_str().filter(|_| before["status"] == status);
            let since = since.map_or_else(|| now.strftime("%FT%TZ").to_string(), Into::into);
            json!({"type": type_, "status": status, "reason": reason, "message": message, "lastTransitionTime": since})
        });

        // The Cluster Version Operator takes a new version to mean that the upgrade is done.
        let versions = if self.is_settled() && self.degraded().is_none() {
            let operands =
                self.workloads.iter().map(|it| (it.component.as_str(), it.image.as_str()));
            let all = [("operator", version)].into_iter().chain(operands);
            all.map(|(name, version)| json!({"name": name, "version": version})).collect()
        } else {
            old["versions"].as_array().cloned().unwrap_or_default()
        };
        json!({"conditions": conditions, "versions": versions, "relatedObjects": self.related(namespace)})
    }

    /// What `oc adm inspect` gathers. An empty name stands for all.
    fn related(&self, namespace: &str) -> Vec<Value> {
        let mut related = vec![json!({"group": "", "resource": "namespaces", "name": namespace})];
        related.extend(["machines", "machinesets", "machinehealthchecks"].map(|resource| {
            json!({"group": "machine.openshift.io", "resource": resource, "namespace": namespace, "name": ""})
        }));
        related.extend(self.related.iter().map(|Id { kind, name }| {
            let mut object = json!({"group": kind.group(), "resource": kind.plural, "name": name});
            if kind.is_namespaced {
                object["namespace"] = namespace.into();
            }
            object
        }));
        related
    }
}
