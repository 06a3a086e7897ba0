"""Tests harness.py on a real Rust test program. A fault there would hide every other failure."""

import io
import subprocess
import tempfile
import unittest
from pathlib import Path

from harness import Harness, Outcome

SAMPLE = """
use std::io::Write;

fn hang() { loop { std::thread::park() } }

#[test] fn a_fails() { panic!("the reason") }
#[test] fn b_hangs() { hang() }
#[test] fn c_passes() {}
#[test] fn d_hangs() { hang() }
#[test] #[should_panic] fn e_panics() { panic!() }
#[test] fn f_exits() { std::process::exit(0) }
#[test] fn g_skips() { std::io::stderr().write_all(b"SKIPPED g_skips: no root\\n").unwrap() }
#[test] #[ignore] fn h_slow() { panic!() }
"""
LIMIT_SECONDS = 5


class HarnessTest(unittest.TestCase):
    program: Path

    @classmethod
    def setUpClass(cls) -> None:
        scratch = tempfile.TemporaryDirectory()
        cls.addClassCleanup(scratch.cleanup)
        cls.program = Path(scratch.name, "sample")
        rustc = ["rustc", "--test", "--edition=2024", "-o", str(cls.program), "-"]
        subprocess.run(rustc, input=SAMPLE, text=True, check=True)

    def run_tests(
        self, *filters: str, threads: int = 2, ignored: bool = False
    ) -> tuple[Outcome, str]:
        harness, out = Harness(self.program, Path(), LIMIT_SECONDS, threads), io.StringIO()
        return harness.run(harness.tests(filters, ignored=ignored), out), out.getvalue()

    def test_each_overrun_is_named_and_hides_no_other_test(self) -> None:
        outcome, output = self.run_tests("fails", "hangs", "passes", "panics")
        overran = [f"{it}_hangs overran its limit of {LIMIT_SECONDS} s" for it in "bd"]
        self.assertEqual(outcome.failures, ["a_fails", *overran])
        for text in ["the reason", "c_passes ... ok", "e_panics - should panic ... ok"]:
            self.assertIn(text, output)

    def test_one_at_a_time_goes_on_after_a_failure(self) -> None:
        outcome, output = self.run_tests("fails", "passes", threads=1)
        self.assertEqual(outcome.failures, ["a_fails"])
        self.assertIn("c_passes ... ok", output)

    def test_a_program_that_ends_early_has_not_passed(self) -> None:
        failures = self.run_tests("exits")[0].failures
        self.assertEqual(failures, ["the program ended with status 0 during f_exits"])

    def test_a_skipped_test_is_counted(self) -> None:
        expected = Outcome(skipped={"SKIPPED g_skips: no root"})
        self.assertEqual(self.run_tests("skips", "passes")[0], expected)

    def test_an_ignored_test_runs_only_when_asked_for(self) -> None:
        self.assertEqual(self.run_tests("slow", "passes")[0].failures, [])
        self.assertEqual(self.run_tests(ignored=True)[0].failures, ["h_slow"])


if __name__ == "__main__":
    unittest.main()
