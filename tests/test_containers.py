"""The generated compose files and manifests, as text. tests/deploy runs them."""

import base64
import json
import re
import tomllib

import pytest
import yaml
from support import ROOT, hedgerow

from common.config.errors import InputError
from hedgerow import __version__
from hedgerow.containers.compose import GENERATED, render, write_compose
from hedgerow.containers.fleet import Fleet, host_name
from hedgerow.containers.imports import needed_by
from hedgerow.containers.kubernetes import write_kubernetes
from hedgerow.plan import TEMPLATES, Plan

EXAMPLES = [
    "clean",
    "hedge-under-attack",
    "siren-under-attack",
    "colluding-backdoor",
    "compromised-edge",
]


def test_the_root_compose_file_is_the_commands_output():
    plan = Plan.load(ROOT / "examples" / "hedge-under-attack.toml")
    stored = {name: (ROOT / name).read_text().partition("\n")[2] for name in GENERATED}
    assert stored == render(Fleet(plan), ROOT, ".")


def services_of(plan, out):
    write_compose(plan, out)
    return yaml.safe_load((out / "docker-compose.yml").read_text())["services"]


@pytest.mark.parametrize("example", EXAMPLES)
def test_every_container_is_confined(tmp_path, example):
    plan = Plan.load(ROOT / "examples" / f"{example}.toml")
    services = services_of(plan, tmp_path)
    for name, service in services.items():
        assert not service["user"].startswith(("0", "root")) and service["cap_drop"] == ["ALL"]
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        assert name == "provision" or (service["healthcheck"] and service["restart"] != "no")
        # Docker would inject its user's proxy, which reaches no internal network.
        proxies = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
        assert name == "provision" or {service["environment"][key] for key in proxies} == {""}
    assert services["grafana"]["environment"]["GF_PLUGINS_PREINSTALL_DISABLED"] == "true"
    mounted = []
    for name in services.keys() & plan.nodes.keys():
        kits = [volume for volume in services[name]["volumes"] if not volume.startswith("state-")]
        assert all(volume.endswith(":ro") for volume in kits)
        assert ("attacker" in services[name]["image"]) == (name in plan.attacks)
        assert ("backbone" in services[name]["networks"]) == (name in plan.topology.servers)
        mounted += [volume.partition(":")[0] for volume in kits]
    assert sorted(mounted) == sorted(f"kit-{name}" for name in plan.nodes)
    assert Plan.load(tmp_path / "deploy" / "federation.toml").attacks == plan.attacks
    assert (tmp_path / "source" / "deploy" / "Dockerfile").exists()


@pytest.mark.system
def test_the_examples_show_what_they_say(run):
    def example(name, *overrides):
        return run("rounds=20", *overrides, file=ROOT / "examples" / f"{name}.toml").summary

    assert example("compromised-edge")["banned"] == ["edge-2"]
    assert example("compromised-edge", "cloud.defense=fedavg")["accuracy"] < 0.6
    assert example("colluding-backdoor")["attack_success"] < 0.1
    sirens = ("edge.defense=siren", "cloud.defense=siren")
    assert example("colluding-backdoor", *sirens)["attack_success"] > 0.8


@pytest.fixture
def own(tmp_path):
    folder = tmp_path / "my $HOME"
    folder.mkdir()
    (folder / "task.py").write_text("import torch\ndef model(): return torch.nn.Linear(1, 2)\n")
    for name in ("root", "test", "Pump_1.lab", "grafana"):
        (folder / f"{name}.csv").write_text("x,label\n1,a\n2,b\n")
    (folder / "federation.toml").write_text("""
        task = { file = "task.py", data = "{node}.csv", test = "test.csv" }
        [nodes]
        cloud = { data = "root.csv", address = "hq.example.org:443" }
        "Pump_1.lab".parent = "cloud"
        grafana.parent = "cloud"
    """)
    return Plan.load(folder / "federation.toml", ['nodes."Pump_1.lab".max_samples=5'])


def test_a_container_mounts_its_own_data_only(tmp_path, own):
    services = services_of(own, tmp_path / "out")

    def files(name):
        return [
            volume["source"] for volume in services[name]["volumes"] if isinstance(volume, dict)
        ]

    folder = "./../my $$HOME"
    assert files(host_name("Pump_1.lab")) == [f"{folder}/Pump_1.lab.csv", f"{folder}/task.py"]
    assert (
        files("cloud")
        == files("provision")
        == [f"{folder}/{n}" for n in ("root.csv", "task.py", "test.csv")]
    )
    assert "grafana/grafana" in services["grafana"]["image"] and len(services) == 6


def test_a_pod_mounts_its_own_data_only_and_the_ca_stays_out(tmp_path, own):
    fleet = write_kubernetes(own, tmp_path / "out", "fl", "registry.example.org/fl")
    needed = [path.name for path in fleet.data]
    assert needed == ["Pump_1.lab.csv", "grafana.csv", "root.csv", "test.csv"]
    manifests = list(yaml.safe_load_all((tmp_path / "out" / "hedgerow.yaml").read_text()))
    pods = {
        m["metadata"]["name"]: m["spec"]["template"]["spec"]
        for m in manifests
        if m["kind"] == "StatefulSet"
    }
    mounts = pods[host_name("grafana")]["containers"][0]["volumeMounts"]
    assert [m["mountPath"] for m in mounts if "subPath" in m] == [
        "/files/task.py",
        "/files/grafana.csv",
    ]
    kit = json.loads((tmp_path / "out/kits/grafana/kit.json").read_text())
    assert (kit["data"], kit["parent"]["address"]) == ("/files/grafana.csv", "hq.example.org:443")
    secrets = tmp_path / "out" / "secrets.yaml"
    assert secrets.stat().st_mode & 0o777 == 0o600
    assert len(list(yaml.safe_load_all(secrets.read_text()))) == 3


def test_a_task_that_reads_the_data_folder_must_name_it(tmp_path, own):
    file, out = ROOT / "examples" / "field" / "hospitals.toml", tmp_path / "out"
    remedy = r"context\.data_dir.* --set '?task\.data_dir=/"
    with pytest.raises(InputError, match=remedy):
        write_compose(Plan.load(file), out)
    with pytest.raises(InputError, match=remedy):
        write_kubernetes(Plan.load(file), out, "fl", "localhost")
    assert not out.exists()
    named = Fleet(Plan.load(file, [f"task.data_dir={own.folder}"]))
    assert all(unit.data == [own.folder] for unit in named.units)
    with (own.folder / "task.py").open("a") as task:
        task.write("def data(node, split, path): return load(options.data_dir)")
    assert own.folder not in Fleet(own).data


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_a_script_needs_what_it_imports_and_nothing_else(tmp_path):
    needed = {
        "task.py": "import secrets, torch, nets.small\ndef data():\n from loose.io import read",
        "nets/__init__.py": "from . import blocks",
        "nets/blocks/__init__.py": "from ..shared import WIDTH\nWORDS = 'assets/words.txt'",
        "nets/shared.py": "import importlib, task\nimportlib.import_module('late')",
        "nets/small.py": "",
        "nets/assets/words.txt": "",
        "loose/io.py": "open('notes.txt')",
        "late.py": "",
    }
    unused = ("secrets.py", "settings.py", "notes.txt", "nets/big.py", "nets/key.pem", "loose/x.py")
    write_files(tmp_path, needed | dict.fromkeys(unused, ""))
    assert needed_by(tmp_path / "task.py") == {tmp_path / name for name in needed}
    write_files(tmp_path, {"nets/entry.py": "import nets.big"})
    assert needed_by(tmp_path / "nets/entry.py") > {tmp_path / "nets/big.py"}


def test_each_node_is_shipped_the_code_that_it_needs_and_the_command_lists_it(tmp_path, own):
    folder = own.folder
    task = "import lib.net\n" + (folder / "task.py").read_text()
    files = {"task.py": task, "lib/__init__.py": "", "lib/net.py": "TEST = 'test.csv'"}
    files |= {"lib/test.csv": "x,label\n1,a\n2,b\n", "settings.py": "PASSWORD = 'unrelated'"}
    write_files(folder, files | {"app.py": "import helper", "helper.py": "", "words.txt": "a"})
    changes = ("--set=task.test=lib/test.csv", "--set=nodes.grafana.client_app=app.py:app")
    arguments = ("federation.toml", "--out=out", "--include=words.txt", *changes)
    printed = hedgerow("kubernetes", *arguments, cwd=folder).stdout
    shipped = dict(re.findall(r"Ships (.+) to (.+)", printed))
    common = ("lib/__init__.py", "lib/net.py", "task.py", "words.txt")
    own_code = dict.fromkeys(("app.py", "helper.py"), host_name("grafana"))
    assert shipped == dict.fromkeys(common, "every node") | own_code
    assert "ReadOnlyMany" in printed and "--server-side" in printed
    manifests = list(yaml.safe_load_all((folder / "out/hedgerow.yaml").read_text()))
    maps = {m["metadata"]["name"]: m["binaryData"] for m in manifests if m["kind"] == "ConfigMap"}
    assert [base64.b64decode(text) for text in maps["code-cloud"].values()] == [
        (folder / name).read_bytes() for name in common
    ]
    assert (folder / "out/hedgerow.yaml").stat().st_mode & 0o777 == 0o600
    policies = [m["spec"]["ingress"] for m in manifests if m["kind"] == "NetworkPolicy"]
    assert [rule["ports"] for [rule] in policies] == [[{"port": 9400}], [{"port": 7400}]]


def test_code_that_no_config_map_can_hold_is_refused_before_any_key_is_made(tmp_path, own):
    with (own.folder / "task.py").open("a") as task:
        task.write("#" * (1 << 20))
    with pytest.raises(InputError, match=r"1 MiB .* largest file is .*task\.py"):
        write_kubernetes(own, tmp_path / "out", "fl", "localhost")
    assert not (tmp_path / "out").exists()


def test_handwritten_files_are_left_alone(tmp_path):
    (tmp_path / "docker-compose.yml").write_text("services: {}")
    demo = TEMPLATES / "demo.toml"
    assert "did not write it" in hedgerow("compose", demo, "--out", tmp_path, code=2).stderr
    (tmp_path / "docker-compose.yml").unlink()
    (tmp_path / "source").mkdir()
    with pytest.raises(InputError, match="did not write it"):
        write_compose(Plan.load(demo), tmp_path)


def test_host_names_are_distinct_labels():
    names = ["a", "A", "a.b", "a_b", "a-b", "9", "a-", "x" * 63, "x" * 62, "a-metrics", "provision"]
    hosts = list(map(host_name, names))
    assert len(set(hosts)) == len(names) and "provision" not in hosts
    assert all(re.fullmatch(r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?", host) for host in hosts)


def test_the_client_distribution_follows_the_whole_one():
    whole, client = (
        tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]
        for folder in (".", "deploy/client")
    )
    assert client["version"] == whole["version"] == __version__
    assert {*client["dependencies"], *client["optional-dependencies"]["builtin"]} < set(
        whole["dependencies"]
    )
