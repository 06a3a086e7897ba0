"""Runs the tests of one Rust test program, and gives each a time limit.

They run in one process, since they share API servers and clouds there. Rust's harness starts them
in the order in which it lists them, a fixed number at a time, and prints a line as each ends. So
the tests that are running are always the first few that have not ended.
"""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

RESULT = re.compile(r"test (\S+)(?: - should panic)? \.\.\. (\w*)")
# What lab::skip prints. The harness itself counts such a test as passed.
SKIPPED = re.compile(r"SKIPPED .*")
POLL_SECONDS = 0.1
# A test that takes this long has its time shown.
NOTABLE_SECONDS = 10


@dataclass
class Outcome:
    failures: list[str] = field(default_factory=list)
    skipped: set[str] = field(default_factory=set)


@dataclass
class Harness:
    program: Path
    crate_dir: Path
    limit_seconds: float
    threads: int
    niceness: int = 0

    def tests(self, filters: Sequence[str], *, ignored: bool) -> list[str]:
        """Those with one of `filters` in their names: the ignored ones, or all others."""

        def listed(*flags: str) -> list[str]:
            command = [str(self.program), "--list", "--format=terse", *flags, *filters]
            lines = subprocess.check_output(command, cwd=self.crate_dir, text=True).splitlines()
            return [line.removesuffix(": test") for line in lines if line.endswith(": test")]

        marked = listed("--ignored")
        return marked if ignored else [test for test in listed() if test not in marked]

    def run(self, tests: Sequence[str], out: IO[str]) -> Outcome:
        outcome = Outcome()
        for batch in [list(tests)] if self.threads > 1 else [[test] for test in tests]:
            while batch:
                batch = self._run_process(batch, outcome, out)
        return outcome

    def _run_process(self, tests: list[str], outcome: Outcome, out: IO[str]) -> list[str]:
        """Gives the tests that must run again, because another overran and ended their process."""
        # With one thread, the harness would name a test when it starts, and not when it ends.
        command = ["nice", f"-n{self.niceness}", str(self.program), "--include-ignored"]
        command += [f"--test-threads={max(self.threads, 2)}", "--exact", *tests]
        progress = Progress(tests, self.threads)
        overran = None
        # Files and not pipes, which a process that outlives its test would hold open.
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            process = subprocess.Popen(
                command,
                cwd=self.crate_dir,
                env={**os.environ, "CARGO_MANIFEST_DIR": str(self.crate_dir)},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )
            results, notices = Tail(stdout), Tail(stderr)
            ended = False
            while not ended:
                time.sleep(POLL_SECONDS)
                ended = process.poll() is not None
                for line in notices.lines(to_the_end=ended):
                    outcome.skipped.update(SKIPPED.findall(line))
                    print(line, file=out, flush=True)
                for line in results.lines(to_the_end=ended):
                    seconds = progress.note(line)
                    suffix = f" ({seconds:.0f} s)" if seconds >= NOTABLE_SECONDS else ""
                    print(line + suffix, file=out, flush=True)
                if not ended and not overran and (overran := progress.over(self.limit_seconds)):
                    # The lab's watchdogs then end whatever it has started.
                    process.kill()

        failures = [test for test in progress.failed if test not in outcome.failures]
        running = ", ".join(progress.started) or "no test"
        if overran:
            failures.append(f"{overran} overran its limit of {self.limit_seconds:g} s")
        elif progress.started or (process.returncode != 0 and not progress.failed):
            failures.append(f"the program ended with status {process.returncode} during {running}")
        outcome.failures += failures
        print(*(f"FAILED: {it}\n" for it in failures), sep="", end="", file=out, flush=True)
        if overran not in tests:
            return []
        # Those that failed too: the harness says why only at its end, which it never reached.
        return [it for it in (*progress.failed, *progress.unfinished) if it != overran]


class Progress:
    """Which tests of one process are running, and since when."""

    def __init__(self, tests: Sequence[str], threads: int) -> None:
        self.unfinished = list(tests)
        self.failed: list[str] = []
        self.started: dict[str, float] = {}
        self._threads = threads
        self._fill_threads()

    def _fill_threads(self) -> None:
        self._last_change = time.monotonic()
        for test in self.unfinished[: self._threads]:
            self.started.setdefault(test, self._last_change)

    def note(self, line: str) -> float:
        """If the line says that a test has ended, gives the seconds that it took, and else 0."""
        result = RESULT.match(line)
        if not result or result[1] not in self.unfinished:
            return 0
        test, verdict = result.groups()
        self.unfinished.remove(test)
        if verdict == "FAILED":
            self.failed.append(test)
        self._fill_threads()
        return self._last_change - self.started.pop(test, self._last_change)

    def over(self, limit_seconds: float) -> str | None:
        """What has been running for longer than the limit, if anything has."""
        running = self.started or {"the program's exit": self._last_change}
        oldest = min(running, key=running.__getitem__)
        return oldest if time.monotonic() - running[oldest] > limit_seconds else None


class Tail:
    """Follows a file that another process writes."""

    def __init__(self, file: IO[bytes]) -> None:
        self._descriptor = file.fileno()
        self._offset = 0

    def lines(self, *, to_the_end: bool) -> list[str]:
        """The new lines. One that is not complete yet is held back, unless `to_the_end`."""
        size = os.fstat(self._descriptor).st_size
        new = os.pread(self._descriptor, max(size - self._offset, 0), self._offset)
        if not to_the_end:
            new = new[: new.rfind(b"\n") + 1]
        self._offset += len(new)
        return new.decode(errors="replace").splitlines()
