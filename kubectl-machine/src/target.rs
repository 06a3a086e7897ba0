//! The object that a command line names.

use std::{fmt, str::FromStr};

use anyhow::bail;

use crate::{cluster::Kind, fleet::Fleet};

/// `NAME` or `KIND/NAME`.
#[derive(Clone, Debug)]
pub struct Target {
    pub kind: Option<Kind>,
    pub name: String,
}

const OWN_KINDS: [Kind; 3] = [Kind::Deployment, Kind::Set, Kind::Machine];

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let Some((kind, name)) = text.split_once('/') else {
            return Ok(Self { kind: None, name: text.into() });
        };
        // `kubectl get -o name` adds the group.
        let word = kind.split('.').next().unwrap_or_default().to_ascii_lowercase();
        let kind = match word.strip_suffix('s').unwrap_or(&word) {
            "machine" => Kind::Machine,
            "set" | "machineset" => Kind::Set,
            "deployment" | "machinedeployment" => Kind::Deployment,
            "node" => Kind::Node,
            "pool" | "mcp" | "machineconfigpool" => Kind::Pool,
            _ => return Err("the kind must be machine, set, deployment, node or pool"),
        };
        Ok(Self { kind: Some(kind), name: name.into() })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Some(kind) => write!(f, "{}/{}", kind.word(), self.name),
            None => f.write_str(&self.name),
        }
    }
}

impl Target {
    /// The kind and name of the one object that is meant. A Node stands for its Machine.
    pub fn find<'a>(&self, fleet: &'a Fleet) -> anyhow::Result<(Kind, &'a str)> {
        let kinds = OWN_KINDS.into_iter().filter(|kind| self.kind.is_none_or(|own| own == *kind));
        let all =
            kinds.flat_map(|kind| fleet.names(kind).into_iter().map(move |name| (kind, name)));
        let (found, others): (Vec<_>, Vec<_>) = all.partition(|(_, name)| *name == self.name);
        match found[..] {
            [one] => return Ok(one),
            // A set that was taken over often has its deployment's name, and is explained with it.
            [deployment @ (Kind::Deployment, _), (Kind::Set, set)]
                if fleet
                    .set(set)
                    .and_then(|set| fleet.deployment_of(set))
                    .is_some_and(|d| crate::fleet::name(d) == set) =>
            {
                return Ok(deployment);
            }
            [] => {}
            _ => {
                let ways = found.iter().map(|(kind, name)| format!("{}/{name}", kind.word()));
                bail!("several have that name; say {}", ways.collect::<Vec<_>>().join(" or "));
            }
        }
        if matches!(self.kind, None | Some(Kind::Node))
            && let Some(machine) = fleet.machine_of_node(&self.name)
        {
            return Ok((Kind::Machine, crate::fleet::name(machine)));
        }
        if let Some(unlisted) =
            self.kind.filter(|kind| *kind != Kind::Node).and_then(|k| fleet.unlisted(k))
        {
            bail!("{unlisted}");
        }
        let distances =
            others.iter().map(|(_, name)| (strsim::levenshtein(name, &self.name), name));
        let hint = match distances.min() {
            Some((..=2, near)) => format!("; did you mean {near}?"),
            _ => String::new(),
        };
        let what = match self.kind {
            None => "Machine, set or deployment",
            Some(Kind::Node) => "Machine whose Node is",
            Some(kind) => kind.name(),
        };
        bail!("namespace {} has no {what} {}{hint}", fleet.namespace, self.name)
    }
}
