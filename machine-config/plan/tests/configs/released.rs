//! What earlier releases stored in a cluster.

use machine_config_api::MachineConfigSpec;
use machine_config_plan::{Config, pool::Halt};

#[test]
fn a_stored_halt_opens_whole() {
    stored::opens_whole::<Halt>("pool's halt");
}

/// Or an upgrade would roll every pool.
#[test]
fn a_config_keeps_its_rendered_name() {
    for (spec, digest) in stored::samples::<(MachineConfigSpec, String)>("rendered config's digest")
    {
        assert_eq!(Config::read(&spec).unwrap().0.digest(), digest);
    }
}
