"""Finds the workspace's suites, and builds them with the programs that they start.

Every command here selects the whole workspace, and only the targets differ. So features are unified
alike and nothing is compiled twice, while an SDK is compiled only for a target that links it.
"""

from __future__ import annotations

import json
import os
import runpy
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from crates import ROOT, cargo, workspace

WORKSPACE = ["--workspace", "--features=actuator-libvirt/libvirt"]
SDKS: list[str] = runpy.run_path(str(ROOT / "hack/layout"))["SDKS"]
# The name of the tests inside all libraries and programs.
UNIT = "unit"
# Suites that are no test program: the examples in doc comments, and hack/demo.
DOC, DEMO = "doc", "demo"
# Back ends are started through the crate `lab`. These suites use it for something else.
USE_LAB_BUT_NO_BACK_END = {"configs", "process"}

Crate = dict[str, Any]


@dataclass(frozen=True)
class TestProgram:
    suite: str
    label: str
    path: Path
    crate_dir: Path


class Workspace:
    def __init__(self) -> None:
        by_folder = workspace()
        self._crates = list(by_folder.values())
        self._without_sdk = [crate for crate in self._crates if not uses(crate, SDKS)]
        self.suites = {UNIT, *names(self._crates, "test")}
        # Two crates may each have a suite of one name, and cargo then builds both.
        heavy = names((it for it in self._crates if uses(it, [*SDKS, "lab"])), "test")
        self.quick_suites = (self.suites - set(heavy)) | (self.suites & USE_LAB_BUT_NO_BACK_END)
        in_hack = (it for folder, it in by_folder.items() if folder.startswith("hack/"))
        self._start_any_provider = {DEMO, *names(in_hack, "test")} - self.quick_suites

    def targets_without_sdk(self) -> list[str]:
        """The flags that select them. No library links an SDK."""
        kinds = ["bin", "example", "test"]
        return ["--lib", *(flag for kind in kinds for flag in flags(self._without_sdk, kind))]

    def build_all(self) -> list[TestProgram]:
        install_libvirt()
        return compile_tests("build", "--all-targets")

    def build_quick(self) -> list[TestProgram]:
        built = self._build(self.quick_suites, self._without_sdk, programs=[])
        # One of the lab's own unit tests starts an API server.
        return [it for it in built if it.label != f"{UNIT} (lab)"]

    def build(self, suites: set[str]) -> list[TestProgram]:
        """Also builds what the suites may start. cargo builds only their own crates' programs."""
        programs = []
        if suites & self._start_any_provider:
            programs = ["--bins"]
        elif not suites <= self.quick_suites:
            programs = flags(self._without_sdk, "bin")
        if suites & {UNIT, "libvirt", *self._start_any_provider}:
            install_libvirt()
        return self._build(suites, self._crates, programs)

    def _build(
        self, suites: set[str], units: list[Crate], programs: list[str]
    ) -> list[TestProgram]:
        tests = [f"--test={suite}" for suite in sorted(suites - {UNIT, DEMO})]
        # An example also brings in the features of the tests' dependencies, whatever else is built.
        built = compile_tests("build", *tests, *programs, *flags(self._without_sdk, "example"))
        if UNIT in suites:
            tested = flags(map(only_tested, units), "bin")
            built += compile_tests("test", "--no-run", "--lib", *tested)
        return built


def uses(crate: Crate, patterns: Sequence[str]) -> bool:
    used = [crate["name"], *(it["name"] for it in crate["dependencies"])]
    return any(fnmatch(name, pattern) for name in used for pattern in patterns)


def only_tested(crate: Crate) -> Crate:
    return {**crate, "targets": [it for it in crate["targets"] if it["test"]]}


def names(crates: Iterable[Crate], kind: str) -> list[str]:
    return sorted({it["name"] for crate in crates for it in crate["targets"] if kind in it["kind"]})


def flags(crates: Iterable[Crate], kind: str) -> list[str]:
    return [f"--{kind}={name}" for name in names(crates, kind)]


def install_libvirt() -> None:
    """Only actuator-libvirt's build script reads the variable. It links the library there."""
    programs = subprocess.check_output([ROOT / "hack/tools", "libvirt"], text=True).rstrip("\n")
    os.environ["MILLWRIGHT_LIBVIRT_DIR"] = str(Path(programs).with_name("lib"))


def compile_tests(*arguments: str) -> list[TestProgram]:
    output = cargo(*arguments, *WORKSPACE, "--message-format=json-render-diagnostics")
    built = []
    for message in map(json.loads, output.splitlines()):
        if message.get("executable") and message["profile"]["test"]:
            name, kinds = message["target"]["name"], message["target"]["kind"]
            suite, label = (name, name) if "test" in kinds else (UNIT, f"{UNIT} ({name})")
            crate_dir = Path(message["manifest_path"]).parent
            built.append(TestProgram(suite, label, Path(message["executable"]), crate_dir))
    return built
