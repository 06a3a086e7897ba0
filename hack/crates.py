"""What the scripts here ask of cargo."""

import json
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
VERSION: str = re.findall(r'^version = "(.*)"', (ROOT / "Cargo.toml").read_text(), re.MULTILINE)[0]


class Failure(Exception):
    """What the user has to mend."""


def cargo(*arguments: str) -> str:
    command = ["cargo", *arguments, "--locked"]
    run = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=False)
    if run.returncode != 0:
        raise Failure(f"cargo {arguments[0]} failed; the cause is above")
    return run.stdout


def workspace() -> dict[str, Any]:
    """What cargo knows of each of our crates, by its folder."""
    crates = json.loads(cargo("metadata", "--no-deps", "--format-version=1"))["packages"]
    return {str(Path(it["manifest_path"]).parent.relative_to(ROOT)): it for it in crates}


def selection(crates: Sequence[str]) -> list[str]:
    features = ["--features=actuator-libvirt/libvirt"] if "actuator-libvirt" in crates else []
    return [f"--package={crate}" for crate in crates] + features


def compile_release(crates: Sequence[str]) -> Path:
    """Builds the crates' programs, and gives the folder that holds them."""
    messages = "--message-format=json-render-diagnostics"
    lines = cargo("build", "--release", messages, *selection(crates)).splitlines()
    built = (json.loads(line).get("executable") for line in lines)
    return Path(next(filter(None, built))).parent
