"""docs/guide.md, word for word, with containers as the machines."""

import json
import re
import secrets
import subprocess
from contextlib import ExitStack

import pytest
from engine import BUILDX, docker, output_of
from sklearn.datasets import load_digits
from support import ROOT, eventually

pytestmark = [pytest.mark.deploy, pytest.mark.timeout(1500)]

IMAGE = "hedgerow-machine:test"


class Machine:
    """A container, with one shell that stays open as a person's terminal would."""

    def __init__(self, name, network, undo):
        self.id = docker(
            "run", "--detach", f"--network={network}", f"--network-alias={name}", IMAGE
        )
        command = ["docker", "exec", "--interactive", self.id, "bash", "-e"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.shell = undo.enter_context(subprocess.Popen(command, text=True, **pipes))
        undo.callback(docker, "rm", "--force", self.id)

    def write(self, name, text):
        docker("exec", "--interactive", self.id, "tee", name, input=text)

    def read(self, name):
        return docker("exec", self.id, "cat", name, check=False)

    def type(self, commands):
        print(f"{{\n{commands}\n}} </dev/null; echo ===", file=self.shell.stdin, flush=True)

    def output(self):
        lines = []
        while (line := self.shell.stdout.readline()) != "===\n":
            assert line, "".join(lines)
            lines.append(line)
        return "".join(lines)


def tables():
    """Digits as readings. The pump lacks a class, and its table comes from a German spreadsheet."""
    frame = (load_digits(n_class=4, as_frame=True).frame / 16).sample(frac=1, random_state=0)
    frame["fault"] = (frame.pop("target") * 16).map(
        dict(enumerate(["none", "wear", "leak", "jam"]))
    )
    pump = frame[520:].query("fault != 'jam'")[frame.columns[::-1]]
    german = pump.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
    plain = [
        frame[a:b].to_csv(index=False) for a, b in ((0, 80), (80, 240), (240, 320), (320, 520))
    ]
    return pump["fault"].tolist(), {
        "hq": {"root.csv": plain[0], "test.csv": plain[1]},
        "gateway": {"root.csv": plain[2], "readings.csv": plain[3]},
        "pump": {"readings.csv": f"\ufeffReadings of pump 2;;\r\n\r\n{german}"},
    }


def test_the_guide():
    dockerfile = ROOT / "tests" / "deploy" / "machine.Dockerfile"
    output_of(
        *BUILDX,
        "build",
        "--load",
        "--build-arg=PYTHON_IMAGE",
        f"--file={dockerfile}",
        f"--tag={IMAGE}",
        ROOT,
    )
    faults, files = tables()
    with ExitStack() as undo:
        docker("network", "create", network := f"hedgerow-guide-{secrets.token_hex(3)}")
        undo.callback(docker, "network", "rm", network)
        machines = {name: Machine(name, network, undo) for name in files}
        for name, own in files.items():
            for file, text in own.items():
                machines[name].write(file, text)
        guide, transcript = (ROOT / "docs" / "guide.md").read_text(), ""
        for block in re.findall(r"^```\w+\n(.*?)^```", guide, re.DOTALL | re.MULTILINE):
            names, file = re.match(r"# on ([\w ]+)(?:, as (.+))?", block).groups()
            chosen = [machines[name] for name in names.split(" and ")]
            for machine in chosen:
                machine.write(file, block) if file else machine.type(block)
            for machine in [] if file else chosen:
                transcript += machine.output()
                for log in re.findall(r"> (\S+\.log)", block):
                    eventually(lambda m=machine, log=log: " ready: " in m.read(log), pause=0.5)
        print(transcript)
        assert "cloud: starting" in transcript and transcript.count("\nok  ") == 7
        assert json.loads(machines["hq"].read("run/summary.json"))["accuracy"] > 0.9
        lines = machines["pump"].read("predictions.jsonl").splitlines()
        right = [json.loads(line)["class"] == f for line, f in zip(lines, faults, strict=True)]
        assert sum(right) > 0.95 * len(faults)
