"""Short forms of `make chaos` and of the hostile client's benchmark."""

import subprocess
import sys

import pytest
from support import ROOT

pytestmark = pytest.mark.system


def drill(script, *arguments):
    command = [sys.executable, ROOT / "benchmarks" / script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_killed_nodes_end_with_the_unbroken_model():
    assert "none differed" in drill("chaos.py", "--kills=50")


def test_a_hostile_client_costs_at_most_one_deadline():
    assert "| trickle | 1 | 0 |" in drill(
        "hostile.py", "--rounds=15", "--only=trickle", "--only=flood"
    )
