"""Hedgerow installed into a new environment, and run away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, Run

pytestmark = [pytest.mark.system, pytest.mark.timeout(1200)]

UV = [sys.executable, "-m", "uv", "--quiet"]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_up_runs_from_a_clean_install(tmp_path, source):
    if source == "wheel":
        subprocess.run([*UV, "build", "--out-dir", tmp_path / "dist", ROOT], check=True)
        [requirement] = (tmp_path / "dist").glob("*.whl")
    else:
        requirement = f"hedgerow @ git+{ROOT.as_uri()}"
    venv = tmp_path / "venv"
    subprocess.run([*UV, "venv", "--python", sys.executable, venv], check=True)
    subprocess.run([*UV, "pip", "install", "--python", venv, requirement], check=True)
    env = {key: value for key, value in os.environ.items() if not key.startswith("PYTHON")}
    where = [venv / "bin" / "python", "-c", "import common; print(common.__file__)"]
    assert Path(subprocess.check_output(where, cwd=tmp_path, env=env, text=True)).is_relative_to(
        venv
    )
    for arguments in (["up", "--out=run"], ["init", "own"]):
        subprocess.run([venv / "bin" / "hedgerow", *arguments], cwd=tmp_path, env=env, check=True)
    assert Run(tmp_path / "run").accuracy >= 0.93
