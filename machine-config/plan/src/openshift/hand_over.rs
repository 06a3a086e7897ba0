//! A pool is handed over only if its first config of ours keeps all that OpenShift's last one gave its Nodes.

use std::collections::BTreeSet;

use kit_plan::text::some_of;
use machine_config_api::{MachineConfigPool, names};

use crate::{
    Cluster, Config,
    cluster::annotation,
    config::Unit,
    pool::Pool,
    render::{self, Rendered},
};

/// The value of [`names::MANAGE`] that accepts the losses.
const FORCE: &str = "force";
/// On a Node that runs an image which OpenShift built for its pool, from a MachineOSConfig.
const LAYERED_IMAGE: &str = "machineconfiguration.openshift.io/currentImage";

fn says(pool: &MachineConfigPool, word: &str) -> bool {
    annotation(&pool.metadata, names::MANAGE).is_some_and(|it| it.trim().eq_ignore_ascii_case(word))
}

/// Whether the administrator has asked for the pool to be handed over.
pub(crate) fn is_asked(pool: &MachineConfigPool) -> bool {
    says(pool, "true") || says(pool, FORCE)
}

/// Keeps the pool inherited if it would lose something. Until the hand-over is asked for, that is only a warning.
pub(crate) fn check(cluster: &Cluster, pool: &mut Pool<'_>) {
    let Ok(rendered) = &pool.rendered else { return };
    let lost = losses(cluster, pool, rendered);
    if lost.is_empty() || says(pool.object, FORCE) {
        return;
    }
    let why = format!(
        "a hand-over is refused, since the pool would lose {}. Add that to a MachineConfig, or give it up with \
         `kubectl annotate --overwrite mcp {} {}={FORCE}`",
        some_of(lost, ", "),
        pool.name(),
        names::MANAGE
    );
    pool.is_inherited = true;
    match &mut pool.rendered {
        Ok(rendered) if !is_asked(pool.object) => rendered.warnings.insert(0, why),
        rendered => *rendered = Err(why),
    }
}

fn losses(cluster: &Cluster, pool: &Pool<'_>, rendered: &Rendered) -> Vec<String> {
    let Some(theirs) = cluster.configs.get(pool.target()).filter(|it| it.is_inherited()) else {
        return Vec::new();
    };
    let old = match &theirs.config {
        Ok(config) => config.clone().settled(),
        Err(why) => return vec![format!("whatever {} holds ({why})", theirs.name())],
    };
    let new = &rendered.config;
    let mut lost = Vec::new();
    let layered = pool.members.iter().find(|node| !node.annotation(LAYERED_IMAGE).is_empty());
    let layered = layered.map(|node| node.annotation(LAYERED_IMAGE));
    let sources = render::sources(cluster, pool.object).unwrap_or_default();
    let mut own = sources.iter().filter(|it| !it.is_inherited()).filter_map(|it| it.intact());
    // An administrator who names an image in a MachineConfig means the change.
    let image = match layered {
        None if own.any(|it| it.os.image.is_some()) => None,
        _ => layered.or(old.os.image.as_deref()),
    };
    let image = image.filter(|image| new.os.image.as_deref() != Some(image));
    lost.extend(image.map(|image| format!("the OS image {image}")));
    lost.extend(missing(&old, new));
    lost
}

/// What `old` has and `new` has not. Other contents are a change, and no loss.
fn missing(old: &Config, new: &Config) -> Vec<String> {
    let mut lost = Vec::new();
    let (was, is) = (&old.os, &new.os);
    let kernel = was.kernel.iter().filter(|_| is.kernel.is_none());
    lost.extend(kernel.map(|it| format!("the kernel type {it}")));
    lost.extend(was.extensions.difference(&is.extensions).map(|it| format!("the extension {it}")));
    let kept = BTreeSet::from_iter(&is.kernel_arguments);
    let arguments = was.kernel_arguments.iter().filter(|it| !kept.contains(it));
    lost.extend(arguments.map(|it| format!("the kernel argument {it}")));
    for (name, unit) in &old.units {
        let none = Unit::default();
        let now = new.units.get(name).unwrap_or(&none);
        if *now == none || (unit.contents.is_some() && now.contents.is_none()) {
            lost.push(format!("the unit {name}"));
            continue;
        }
        let dropins = unit.dropins.keys().filter(|it| !now.dropins.contains_key(*it));
        lost.extend(dropins.map(|it| format!("the drop-in {name}.d/{it}")));
    }
    let files = old.files.keys().filter(|it| !new.files.contains_key(*it));
    lost.extend(files.map(|it| format!("the file {it}")));
    let keyless = old.ssh_keys.keys().filter(|it| !new.ssh_keys.contains_key(*it));
    lost.extend(keyless.map(|it| format!("the SSH keys of {it}")));
    let entries =
        old.first_boot.keys().filter(|(list, key)| new.first_boot.get(list, key).is_none());
    lost.extend(entries.map(|(list, key)| format!("the entry {key} of {list}")));
    lost
}
