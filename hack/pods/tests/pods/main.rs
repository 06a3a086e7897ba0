//! What `deploy/` installs, as real pods with the shipped RBAC. A cluster is dear, so one serves all
//! the steps, and each begins where the last left off. The slow tests in `upgrade` have their own.

mod admission;
mod chart;
mod conformance;
mod doctor;
mod images;
mod install;
mod machines;
mod migration;
mod permissions;
mod site;
mod tls;
mod upgrade;

use anyhow::Result;
use pods::{sandboxed, steps};

use crate::site::Site;

async fn every_step(site: &Site) -> Result<()> {
    steps!(
        site,
        chart::installing_leads_to_running_pods,
        machines::a_machine_set_leads_to_running_machines,
        chart::an_upgrade_replaces_the_pods_and_no_machine,
        chart::uninstalling_leaves_the_machines_and_their_controller,
        install::kustomize_takes_over_what_is_there,
        doctor::every_part_passes,
        tls::only_the_controller_may_call_a_provider,
        tls::certificates_rotate_under_load,
        // These make new connections, which only reloaded certificates allow.
        admission::a_misspelt_field_draws_a_suggestion,
        admission::an_invalid_spec_is_refused_with_its_path,
        images::one_edit_swaps_the_provider_during_a_scale_up,
        images::an_image_that_is_never_ready_leaves_the_old_one_serving,
        install::deleted_controllers_come_back,
        machines::scaling_down_drains_and_leaves_nothing,
        conformance::the_suite_passes_as_a_job_once_switched_on,
        migration::the_way_back_leaves_only_the_sets,
        migration::the_way_there_ends_only_once_millwright_serves,
        permissions::no_request_was_forbidden,
    );
    Ok(())
}

#[tokio::test]
async fn millwright_runs_as_pods() -> Result<()> {
    sandboxed("millwright_runs_as_pods", async |sandbox| {
        let site = Site::start(sandbox).await?;
        let outcome = every_step(&site).await;
        if outcome.is_err() {
            site.explain().await;
        }
        outcome
    })
    .await
}
