//! Delete: servers first, and then whatever else bears the Machine's UID.

use std::time::Duration;

use actuator_api::{Deletion, ErrorKind, Instance, InstanceState, Result};
use jiff::Timestamp;

use crate::{
    floating, ports, report,
    resources::{FloatingIp, Server, Volume},
    session::Service,
    site::{Found, Site},
    upkeep, volumes,
};

/// A build that takes longer is taken to be stuck.
const LONGEST_BUILD: Duration = Duration::from_secs(600);

pub async fn delete(site: &Site<'_>) -> Result<Deletion> {
    if let Err(refusal) = site.call.refuse_if_orphan()
        && !is_no_copy(site).await?
    {
        return Err(refusal);
    }
    let Found { own, duplicates } = site.find().await?;
    for copy in site.copies() {
        let machine = &site.call.machine.name;
        tracing::warn!(machine, server = copy.id, "leaving a copy of the server alone");
    }
    let servers: Vec<Server> = own.into_iter().chain(duplicates).collect();
    for server in &servers {
        // Once the server is gone, nothing else would show which ports were its own.
        upkeep::adopt(site, server).await?;
        remove_server(site, server).await?;
    }
    if let Some(server) = servers.first() {
        return Ok(deleting(site, server));
    }

    let mut ports = ports::own(site).await?;
    // OpenShift's provider may have left ports with no server, and so with none to adopt them
    // through.
    if site.call.attempt.number == 0 {
        let named = ports::named(site).await?;
        ports.extend(named.into_iter().filter(|port| !ports::bears_uid(site, port)));
    }
    if let Some(server) = ports::holder(site, &ports).await? {
        remove_server(site, &server).await?;
        return Ok(deleting(site, &server));
    }
    for port in &ports {
        ports::remove(site, port).await?;
    }
    // With its port gone, one that is in use has been handed on to something else.
    for ip in floating::allocated(site, &site.call.machine.uid).await? {
        if ip.port_id.is_none() {
            site.api.delete::<FloatingIp>(&ip.id).await?;
        }
    }

    let has_cinder = site.api.session.root(Service::Volume).is_some();
    let may_have_volumes = has_cinder || (site.has_begun() && site.call.spec.has_volumes());
    let volumes = if may_have_volumes { volumes::own(site).await? } else { Vec::new() };
    for volume in volumes.iter().filter(|volume| volume.can_be_deleted()) {
        site.api.delete::<Volume>(&volume.id).await?;
    }
    Ok(volumes.first().map_or(Deletion::Gone, |Volume { id, status, .. }| {
        let what = format!("volume {id}, which is {status}, to be deleted");
        Deletion::InProgress(report::waiting(site, InstanceState::Deleting, what))
    }))
}

/// Whether more than its tags speaks for the server that the provider ID names, if it exists.
async fn is_no_copy(site: &Site<'_>) -> Result<bool> {
    let Some(id) = site.named_id() else { return Ok(true) };
    match site.api.get::<Server>(id).await? {
        Some(server) if site.bears_uid(&server) && server.has_run() => {
            Ok(ports::own(site).await?.iter().any(|port| port.device_id == id))
        }
        _ => Ok(true),
    }
}

fn deleting(site: &Site<'_>, server: &Server) -> Deletion {
    let what = match is_building(server) {
        true => {
            format!("the build of server {} to end, so that it can be deleted cleanly", server.id)
        }
        false => format!("Nova to delete server {}", server.id),
    };
    let instance = report::waiting(site, InstanceState::Deleting, what);
    Deletion::InProgress(Instance { cloud_state: server.status.clone(), ..instance })
}

/// A build that a deletion overtakes may leave a port bound, and then only an administrator can
/// remove its trunk.
fn is_building(server: &Server) -> bool {
    let end =
        server.created.parse::<Timestamp>().and_then(|began| began.checked_add(LONGEST_BUILD));
    server.status == "BUILD" && end.is_ok_and(|end| Timestamp::now() < end)
}

/// Asks for one of the Machine's servers to be deleted, with none but its own volumes.
pub async fn remove_server(site: &Site<'_>, server: &Server) -> Result<()> {
    if server.task == "deleting" || is_building(server) {
        return Ok(());
    }
    for attached in server.volumes.iter().filter(|volume| volume.delete_on_termination) {
        if let Some(volume) = site.api.get::<Volume>(&attached.id).await?
            && !volume.came_with(&site.call.machine.name)
        {
            site.api.spare(&server.id, &volume.id).await.map_err(|error| {
                let why = format!("volume {} would be deleted too; detach it", volume.id);
                ErrorKind::Unavailable.because(format!("{why} ({error})"))
            })?;
        }
    }
    match server.status.as_str() {
        "SOFT_DELETED" => site.api.force_delete(&server.id).await,
        _ => site.api.delete::<Server>(&server.id).await,
    }
}
