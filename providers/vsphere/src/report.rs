//! From a VM to the protocol's instance.

use actuator_api::{AddressKind, Call, Conditions, Instance, InstanceState, Listed, Spec};
use serde_json::{Value, json};

use crate::{spec::VsphereSpec, vm::Vm};

/// All but its providerStatus and labels.
pub fn instance(vm: &Vm) -> Instance {
    let addresses = vm.addresses.iter().map(|address| AddressKind::InternalIp.at(address));
    // vSphere's cloud controller manager puts this on the Node, and so in its serving certificate.
    // A guest can claim any name, so only its own counts, with or without a domain.
    let is_own = format!("{}.", vm.hostname).starts_with(&format!("{}.", vm.name));
    let hostname = is_own.then(|| AddressKind::Hostname.at(&vm.hostname));
    let names = [AddressKind::InternalDns.at(&vm.name)].into_iter().chain(hostname);
    let state = match vm.power.as_str() {
        // Fencing must not take a VM on a host that vCenter has lost for one that is off.
        _ if !vm.is_connected => InstanceState::Unknown,
        "poweredOn" => InstanceState::Running,
        "poweredOff" | "suspended" => InstanceState::Stopped,
        _ => InstanceState::Unknown,
    };
    Instance {
        provider_id: Some(vm.provider_id()),
        addresses: addresses.chain(names).collect(),
        setup_complete: vm.machine_uid().is_some(),
        ..Instance::new(state, &vm.power)
    }
}

pub fn row(vm: &Vm) -> Listed {
    let machine_uid = vm.machine_uid().map(Into::into);
    Listed { machine_uid, machine_name: vm.name.clone(), instance: instance(vm) }
}

pub fn status(vm: &Vm, call: &Call<VsphereSpec>, task: Option<&str>) -> Value {
    let stored = call.machine.provider_status.clone().unwrap_or_default();
    let since = vm.created.parse().unwrap_or_default();
    let mut conditions = Conditions::of(Some(&stored), Some(since));
    conditions =
        conditions.with("MachineCreation", true, "MachineCreationSucceeded", "the VM exists");
    if !call.spec.address_claims().is_empty() {
        let message = "every claim has its address";
        conditions = conditions.with("IPAddressClaimed", true, "IPAddressesClaimed", message);
    }
    let conditions = Value::from(conditions);
    let mut status =
        json!({"instanceId": vm.uuid, "instanceState": vm.power, "conditions": conditions});
    if let Some(task) = task.or(stored["taskRef"].as_str()) {
        status["taskRef"] = task.into();
    }
    status
}
