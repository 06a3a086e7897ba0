"""Stands in for a node's systemctl, rpm-ostree and bootc: `host.py FOLDER PROGRAM ARGUMENT...`.

The node is FOLDER/host.json. It follows their manuals, and refuses what they say is refused.
"""

import copy
import json
import sys
import uuid
from pathlib import Path

folder, program, verb, *arguments = sys.argv[1:]
file = Path(folder, "host.json")
host = json.loads(file.read_text())
if program not in host["programs"]:
    sys.exit(127)
deployment = copy.deepcopy(host.get("staged") or host["booted"])
options = [word.partition("=")[::2] for word in arguments if word.startswith("--")]
words = [word for word in arguments if not word.startswith("--")]


def add(kind, item):
    if item in deployment[kind]:
        sys.exit(f"error: {item} is already requested")
    deployment[kind].append(item)


def remove(kind, item):
    if item not in deployment[kind]:
        sys.exit(f"error: {item} is not there")
    deployment[kind].remove(item)


def pull(image):
    if "missing" in image:
        sys.exit("error: manifest unknown")
    deployment["image"] = image


def described(it):
    return {
        "booted": it is host["booted"],
        "container-image-reference": f"ostree-unverified-registry:{it['image']}",
        "requested-packages": it["packages"],
    }


match [program, verb, *arguments]:
    case ["systemctl", "reboot"]:
        staged = host.pop("staged", None)
        if staged and "unbootable" not in staged["image"]:
            host["booted"] = staged
        deployment = host["booted"]
        host["boots"] += 1
    case ["systemctl", "daemon-reload" | "reset-failed" | "restart" | "show", *_]:
        pass
    case ["rpm-ostree", "status", "--json"]:
        present = filter(None, [host.get("staged"), host["booted"]])
        print(json.dumps({"deployments": [described(it) for it in present]}))
    case ["rpm-ostree", "cleanup", "--pending"]:
        deployment = host["booted"]
    case ["rpm-ostree", "kargs"]:
        print(" ".join(deployment["kargs"]))
    case ["rpm-ostree", "kargs", *_] if not words:
        for option, argument in sorted(options, key=lambda it: it[0] != "--delete"):
            if option == "--delete":
                remove("kargs", argument)
            else:
                assert option == "--append"
                deployment["kargs"].append(argument)
    case ["rpm-ostree", "rebase", reference]:
        transport, _, image = reference.partition(":")
        if transport != "ostree-unverified-registry" or image == deployment["image"]:
            sys.exit("error: the reference is invalid, or the same as the old one")
        pull(image)
    case ["rpm-ostree", "install" | "uninstall", _, *_] if not options:
        for package in words:
            (add if verb == "install" else remove)("packages", package)
    case ["rpm-ostree", "override", "remove" | "reset" as how, _, *_]:
        for package in words[1:]:
            (add if how == "remove" else remove)("removed", package)
        for option, package in options:
            {"--install": add, "--uninstall": remove}[option]("packages", package)
    case ["bootc", "status", "--format=json"]:
        booted = {"image": {"image": {"image": host["booted"]["image"], "transport": "registry"}}}
        spec = {"image": {"image": deployment["image"], "transport": "registry"}}
        print(json.dumps({"spec": spec, "status": {"booted": booted}}))
    case ["bootc", "switch", image]:
        pull(image)
    case _:
        sys.exit(f"error: unknown command {program} {verb} {arguments}")

host["staged"] = deployment if deployment != host["booted"] else None
new = file.with_suffix(f".{uuid.uuid4()}")
new.write_text(json.dumps(host))
new.replace(file)
new.write_text(f"boot {host['boots']}")
new.replace(file.with_name("boot-id"))
