"""The commands that list, start and check scenarios."""

import subprocess
import sys

import pytest
from helpers import command


class TestCommands:
    def test_help_loads_nothing_heavy(self):
        script = "import sys, testbed.cli; sys.exit('numpy' in sys.modules or 'pydantic' in sys.modules)"
        assert subprocess.run([sys.executable, "-c", script]).returncode == 0

    def test_init_never_overwrites_and_check_prints_the_plan(self, here):
        assert [command("init").exit_code, command("init").exit_code] == [0, 2]
        assert "tasks:  18, of which 15 fit a model\ncells:  100,000" in command("check", "scenario.yaml").stdout

    def test_expect_sets_the_exit_status(self, here, no_figures):
        (here / "s.yaml").write_text("world: {users: 50, items: 20}\naudit: {expect: {wmf: biased}}")
        met, unmet = (
            command("run", "s.yaml", "--jobs", 1, *more) for more in ([], ["--set", "audit.expect.naive=unbiased"])
        )
        assert (met.exit_code, unmet.exit_code) == (0, 1)
        assert "Expected naive to be unbiased, but it is biased in" in unmet.stderr
        assert "Verdict" in met.stdout
        assert "tasks" not in met.stdout

    @pytest.mark.parametrize(
        "arguments", [["run", "none.yaml"], ["report", "."], ["list", "modles"], ["diagnose", "no.csv"]]
    )
    def test_bad_input_exits_with_two(self, here, arguments):
        assert command(*arguments).exit_code == 2
        assert list(here.iterdir()) == []
