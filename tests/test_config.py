import pytest
from support import DEMO, ROOT

from common.config.errors import InputError
from common.config.schema import Schedule
from hedgerow.plan import Plan


def load(tmp_path, text, *overrides):
    path = tmp_path / "federation.toml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return Plan.load(path, overrides)


def complaint(*overrides):
    with pytest.raises(InputError) as caught:
        Plan.load(None, overrides)
    return str(caught.value)


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("round=3", "round: unknown key. Did you mean 'rounds'?"),
        ("train.batchsize=3", "train.batchsize: unknown key. Did you mean 'batch_size'?"),
        ("nodes.cloud.adress=x", "Did you mean 'address'?"),
        ("edge.defense=medain", "Did you mean 'median'?"),
        ("attack.0.name=signflip", "Did you mean 'sign-flip'?"),
        ("attack.0.scal=2", "attack.0.scal: unknown key. Did you mean 'scale'?"),
        ("attack.0.schedule.strat=2", "Did you mean 'start'?"),
        ("attack.0.placment=spread", "Did you mean 'placement'?"),
        ("attack.0.schedule=never", "is no schedule"),
        ("attack.0.nodes=['client-9-9']", "is no edge or client"),
        ("attack.0.nodes=['cloud']", "is no edge or client"),
        ("attack.5.name=noise", "an index up to 1"),
        ("edge.defense={name='krum', f=3}", "krum needs at least 5 updates a round, and gets 4"),
        ("edge.defense=['median', 'krum']", "Put it last"),
        ("edge.defense=flwr:FedMedain", "Did you mean 'FedMedian'?"),
        ("edge.defense={name='flwr:FedAvg', nope=1}", "nope"),
        ("edge.defense=missing.py:Rule", "There is no Python file"),
        ("edge.clients=[4, 4]", "edge.count is 3"),
        ("edge.clients=1000000", "at most 10000 nodes"),
        ("edge.quorum=2", "edge.quorum: should be less than or equal to 1"),
        (
            "task.root_size=0",
            "hedge needs a root set of trusted samples (hedge-rootless needs none)",
        ),
        ("train.lr=nan", "finite"),
        ("rounds=true", "rounds: should be a valid integer"),
        ("rounds.x=1", "has no keys"),
        ("rounds", "write section.key=value"),
        ("nodes.cloud.address=nohost", "Write HOST:PORT"),
        ("nodes.CA.parent=edge-0", "cannot name a node"),
        ("nodes.a/b.parent=edge-0", "cannot name a node"),
        ("nodes.Edge-0.parent=edge-1", "but for case"),
        ("nodes.pi.parent=client-0-0", "neither the cloud nor a child of it"),
        ("nodes.pi.parent=cloud", "has no clients"),
        ("nodes.client-0-9.max_samples=3", "there is no such node"),
        ("nodes.client-0-0.bind=0.0.0.0:1", "a client only dials out"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(override, expected):
    assert expected in complaint(override)


def test_all_mistakes_are_reported_at_once():
    assert len(complaint("train.lr=-1", "seed=x", "task.modle=mlp").splitlines()) == 3


def test_the_cloud_must_outwait_the_local_rounds():
    assert "30 s" in complaint("edge.local_rounds=3", "edge.deadline_s=10", "cloud.deadline_s=25")
    nodes = Plan.load(None, ["edge.local_rounds=3", "cloud.deadline_s=40"]).nodes
    assert nodes["edge-0"].serving.deadline_s == 10


def test_overrides_are_toml_else_text_and_index_lists():
    overrides = [
        "train.epochs=2",
        "edge.defense=krum",
        "edge.defense.0.f=1",
        "attack.0.fraction=0.5",
    ]
    added = ["attack.1.name=noise", "attack.1.nodes=edge-2"]
    federation = Plan.load(None, overrides + added).federation
    assert (federation.train.steps, federation.train.epochs) == (None, 2)
    assert federation.edge.defense[0].options == {"f": 1}
    assert [(a.fraction, a.nodes) for a in federation.attack] == [(0.5, None), (None, ["edge-2"])]


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    saved = b"\xef\xbb\xbf" + DEMO.read_bytes().replace(b"\n", b"\r\n")
    assert load(tmp_path, saved).federation == Plan.load(None).federation


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("rounds = 3".encode("utf-16"), "Save it as UTF-8"),
        ("[train]\nlr = 0,1", "line 2"),
        ("rounds =\u00a03", r"rounds =\\xa03"),
        ("", "holds no settings"),
        ("a = " + "[" * 5000, "too deeply"),
        ("#" * 5_000_000, "over 4 MiB"),
    ],
    ids=["utf-16", "decimal comma", "no-break space", "empty", "nesting", "size"],
)
def test_an_unreadable_file_says_why(tmp_path, text, expected):
    with pytest.raises(InputError, match=expected):
        load(tmp_path, text)


def test_paths_start_at_the_files_folder(tmp_path):
    task = load(tmp_path, '[task]\ndataset = "pictures"\ndata_dir = "../d"').federation.task
    assert (task.dataset, task.data_dir) == (str(tmp_path / "pictures"), str(tmp_path / "../d"))


def test_a_file_can_name_all_its_nodes(tmp_path):
    text = "[nodes]\nplant.parent = 'cloud'\npi-1.parent = 'plant'\npi-2.parent = 'plant'"
    topology = load(tmp_path, text).topology
    assert (topology.edges, topology.clients) == (["plant"], ["pi-1", "pi-2"])


def attackers_per_edge(*overrides):
    [names] = Plan.load(None, overrides).coalitions
    return [sum(name.startswith(f"client-{edge}-") for name in names) for edge in range(3)]


def test_attackers_are_spread_or_concentrated_and_rounded_half_up():
    assert attackers_per_edge("edge.clients=10", "attack.0.fraction=0.4") == [4, 4, 4]
    assert attackers_per_edge("edge.clients=[4, 10, 6]", "attack.0.fraction=0.5") == [2, 5, 3]
    assert sum(attackers_per_edge("edge.clients=10", "attack.0.fraction=0.15")) == 5
    concentrated = ("edge.clients=10", "attack.0.fraction=0.4", "attack.0.placement=concentrated")
    assert attackers_per_edge(*concentrated) == [10, 2, 0]


def test_no_client_runs_two_attacks():
    first, second = Plan.load(None, ["attack.1={name='noise', fraction=0.75}"]).coalitions
    assert len({*first, *second}) == 12
    assert "Lower the fractions" in complaint("attack.1={name='noise', fraction=0.9}")


@pytest.mark.parametrize(
    ("schedule", "rounds"),
    [
        ("always", [1, 2, 3, 4, 5, 6, 7, 8]),
        ({"start": 6}, [6, 7, 8]),
        ({"once": 3}, [3]),
        ({"start": 2, "on": 2, "off": 3}, [2, 3, 7, 8]),
        ({"stop": 2}, [1, 2]),
    ],
)
def test_schedules(schedule, rounds):
    covers = Schedule.model_validate(schedule).covers
    assert [number for number in range(1, 9) if covers(number)] == rounds


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.toml")), ids=lambda p: p.name)
def test_the_examples_are_valid(path):
    assert Plan.load(path).warnings == []
