"""Has cloud-init's VMware data source read a VM's guestinfo, and says what cloud-init made of it.

Reads {"guestinfo": {KEY: VALUE}, "nics": {MAC: NAME}} on standard input. It applies nothing.
"""

import json
import os
import sys
import tempfile
from importlib import import_module
from typing import Any
from unittest import mock

# cloud-init has no types for a type checker to read.
vmware: Any = import_module("cloudinit.sources.DataSourceVMware")
helpers: Any = import_module("cloudinit.helpers")
network_state: Any = import_module("cloudinit.net.network_state")


def interfaces(config: dict[str, Any], nics: dict[str, str]) -> dict[str, list[str]]:
    """By name, each interface's settings as every renderer but netplan's is given them."""
    names = mock.patch.multiple(
        network_state, get_interfaces_by_mac=lambda: nics, find_interface_name_from_mac=nics.get
    )
    with names:
        state = network_state.parse_net_config_data(config, skip_broken=False)
    found: dict[str, list[str]] = {}
    for interface in state.iter_interfaces():
        lines = found.setdefault(interface["name"], [])
        for subnet in interface["subnets"]:
            is_static = "address" in subnet
            lines.append(f"{subnet['address']}/{subnet['prefix']}" if is_static else subnet["type"])
            if "gateway" in subnet:
                lines.append(f"gateway {subnet['gateway']}")
            for route in subnet.get("routes", []):
                lines.append(f"{route['network']}/{route['prefix']} via {route['gateway']}")
        lines += [f"dns {server}" for server in interface.get("dns", {}).get("nameservers", [])]
    return found


def read(given: dict[str, Any], folder: str) -> dict[str, Any]:
    # The data source's own stand-in for VMware Tools.
    os.environ[vmware.VMX_GUESTINFO] = "1"
    for key, value in given["guestinfo"].items():
        os.environ[f"vmx.{key}".upper().replace(".", "_")] = value
    paths = helpers.Paths({"cloud_dir": folder, "run_dir": folder})
    source = vmware.DataSourceVMware({}, None, paths)
    if not source._get_data():
        sys.exit("cloud-init found no data")
    parts = [part for part in source.get_userdata().walk() if not part.is_multipart()]
    has_network = "network" in source.metadata
    return {
        "instanceId": source.get_instance_id(),
        "hostname": source.metadata["local-hostname"],
        "parts": [part.get_content_type() for part in parts],
        "interfaces": interfaces(source.network_config, given["nics"]) if has_network else None,
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        json.dump(read(json.load(sys.stdin), scratch), sys.stdout)
