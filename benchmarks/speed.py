"""All of docs/speed.md. Each part has a process of its own, and can be run alone."""

import platform
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from results_page import publish
from stopwatch import PAGE

PARTS = ("rules", "rounds", "crowd", "simulation", "commands", "methods")


def describe_machine() -> None:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    libraries = ", ".join(
        f"{name} {version(name)}" for name in ("numpy", "numba", "grpcio", "ray", "byzfl")
    )
    processor = named[1] if named else platform.machine()
    publish("machine", f"The processor is {processor}, and the libraries are {libraries}.", PAGE)


if __name__ == "__main__":
    for part in PARTS:
        subprocess.run([sys.executable, Path(__file__).with_name(f"speed_{part}.py")], check=True)
    describe_machine()
