"""Stock Flower parts inside Hedgerow, and RobustStrategy inside Flower's own loop."""

from types import SimpleNamespace

import numpy as np
import pytest
from flat_grid import FlatGrid
from flwr.app import Array, ConfigRecord, Message, MetricRecord, RecordDict
from support import APPS, UNDEFENDED

from common.link.flower_private import allow_messages
from common.protocol.arrays import to_record
from common.task.tasks import task_of
from common.training.comparison import hits
from hedgerow import RobustStrategy
from hedgerow.plan import Plan

STOCK_APP = (f"task.client_app={APPS}/stock_client.py:app", "task.run_config.steps=10")


@pytest.mark.parametrize(("stock", "ours"), [("FedAvg", "fedavg"), ("FedMedian", "median")])
def test_a_stock_strategy_gives_the_model_of_our_rule_at_both_tiers(run, stock, ours):
    common = ("rounds=2", "task.partition=dirichlet", "attack.0.name=non-finite")
    theirs = run(
        *common, f"edge.defense=flwr:{stock}", f"cloud.defense=flwr.serverapp.strategy:{stock}"
    )
    for key, array in run(*common, f"edge.defense={ours}", f"cloud.defense={ours}").model.items():
        np.testing.assert_allclose(theirs.model[key], array, atol=1e-4)


@pytest.mark.parametrize(
    "defense",
    [
        "{name='flwr:FedAdam', eta=0.05}",
        "{name='flwr:FedAvgM', server_momentum=0.3}",
        "{name='flwr:FedProx', proximal_mu=0.1}",
        "{name='flwr:QFedAvg', client_learning_rate=1.0}",
        "{name='flwr:MultiKrum', num_nodes_to_select=3}",
        f"{APPS}/strategies.py:private",
    ],
)
@pytest.mark.system
def test_other_stock_strategies_train(run, defense, monkeypatch):
    # Flower's QFedAvg forces a full collection for each reply, which takes half a second here.
    monkeypatch.setattr("gc.collect", lambda: 0)
    assert (
        run("rounds=5", "attack=[]", f"edge.defense={defense}", "cloud.defense=fedavg").accuracy
        > 0.8
    )


def test_a_stock_strategys_own_sampling_applies_and_is_reproducible(run):
    overrides = ("rounds=3", "edge.defense={name='flwr:FedAvg', fraction_train=0.5}")
    result = run(*overrides)
    assert len([v for v in result.verdicts() if v["by"] == "edge-0"]) == 3 * 2
    assert result.sha256 == run(*overrides).sha256


def test_siren_can_stand_before_a_stock_strategy(run):
    assert run("rounds=4", "edge.defense=['siren', 'flwr:FedAvg']").accuracy > 0.9


def test_stock_client_apps_train_and_can_be_attacked_and_defended(run):
    assert run("rounds=6", *STOCK_APP, *UNDEFENDED).accuracy < 0.6
    defended = run("rounds=6", *STOCK_APP)
    assert defended.accuracy > 0.9 and defended.summary["banned"] == defended.summary["attackers"]


@pytest.mark.parametrize("defense", ["flame", "siren"])
def test_robust_strategy_runs_in_flowers_own_loop(defense):
    plan = Plan.load(
        None, ["attack=[]", f"nodes.client-0-0.client_app={APPS}/hostile_client.py:app"]
    )
    cloud = plan.nodes["cloud"]
    task = task_of(cloud)
    inputs, labels = task.data(cloud, "root").batch(slice(None))
    strategy = RobustStrategy(
        defense, model=task.network.module, root=list(zip(inputs, labels, strict=True))
    )
    grid = FlatGrid([plan.nodes[name] for name in plan.topology.clients])
    settings = ConfigRecord({"lr": 0.05, "steps": 20})
    result = strategy.start(grid, to_record(task.network.initial), 3, train_config=settings)
    model = {key: array.numpy() for key, array in result.arrays.items()}
    assert hits(*task.network.outputs(model, task.data(cloud, "test").in_order())).mean() > 0.88
    assert [v.reason for v in strategy.verdicts[1]].count("non-finite") == 1
    assert result.train_metrics_clientapp[3]["train_loss"] < 1


def test_robust_strategy_says_what_siren_lacks():
    with pytest.raises(ValueError, match="Pass model= and root="):
        RobustStrategy("siren")


def test_a_stock_strategy_keeps_an_attribute_that_cannot_be_stored(run, tmp_path):
    (tmp_path / "lazy.py").write_text("""from flwr.serverapp.strategy import FedAvg
class Lazy(FedAvg):
    def __init__(self):
        super().__init__()
        self.seen = None
    def aggregate_train(self, number, replies):
        self.seen = (self.seen or set()) | {number}
        assert len(self.seen) == number
        return super().aggregate_train(number, replies)
""")
    result = run("rounds=3", "edge.count=0", "attack=[]", f"cloud.defense={tmp_path}/lazy.py:Lazy")
    assert set(result.reasons("client-0-0")) == {"accepted"}


def test_replies_may_be_screened_early_in_any_order_and_judged_again():
    allow_messages()
    strategy, grid = RobustStrategy("fedavg"), SimpleNamespace(get_node_ids=lambda: range(1, 6))
    requests = strategy.configure_train(1, to_record({"w": np.zeros(2)}), ConfigRecord(), grid)

    def replies():
        for request, value in zip(requests, [np.nan, 1.0, np.inf, 2.0, 6.0], strict=True):
            records = {
                "a": to_record({"w": np.full(2, value)}),
                "m": MetricRecord({"num-examples": value if value == 6 else 3}),
            }
            yield Message(RecordDict(records), reply_to=request)

    early = list(replies())
    for reply in early[:1:-1]:
        strategy.receive(reply)
    assert [len(reply.content.array_records) for reply in early] == [1, 1, 0, 0, 0]
    for given in (early, replies()):
        model, _ = strategy.aggregate_train(1, given)
        assert model["w"].numpy().tolist() == [3.75, 3.75]
        assert [v.accepted for v in strategy.verdicts[1]] == [False, True, False, True, True]


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
@pytest.mark.parametrize("dtype", ["?", "i8", "f2", "f4"])
def test_arrays_are_written_as_flower_writes_them(dtype, shape):
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)
    assert to_record({"w": array})["w"] == Array(array)
    np.testing.assert_array_equal(to_record({"w": array.T})["w"].numpy(), array.T, strict=True)
