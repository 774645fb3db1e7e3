"""`hedgerow simulate`, called from Python."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def simulate(
    file: str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    overrides: Iterable[str] = (),
) -> dict[str, Any]:
    """Run a federation file (by default the demo) and return its summary.

    `overrides` are `section.key=value` texts, as for `--set`. The run's folder is kept only if
    `out` names one. Bad input raises `ValueError`, and any other failure `RuntimeError`.
    """
    # A process of its own leaves the caller's threads, seeds and module names alone.
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(out or Path(scratch, "run"))
        command = [sys.executable, "-P", "-m", "hedgerow", "simulate", f"--out={folder}"]
        command += [f"--set={override}" for override in overrides]
        command += ["--", os.fspath(file)] if file else []
        done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        if done.returncode:
            raise (ValueError if done.returncode == 2 else RuntimeError)(done.stderr.strip())
        sys.stderr.write(done.stderr)
        summary: dict[str, Any] = json.loads((folder / "summary.json").read_bytes())
        return summary
