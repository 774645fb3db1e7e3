import json
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import ConfigRecord, RecordDict
from matplotlib.figure import Figure
from PIL import Image
from rig import Rig
from support import ROOT

from cloud_server.relay import read_report
from common.config.data_schema import Column, DataSchema
from common.config.errors import InputError
from common.config.node import Child
from common.protocol import records
from common.protocol.trigger_evidence import (
    MOST_TRIGGERS,
    MOST_VALUES,
    TRIGGER_BYTES,
    Pattern,
    Phrase,
    TriggerEvidence,
)
from common.state.store import Store
from edge_server.trigger_records import trigger_records
from hedgerow.explain.command import explain
from hedgerow.explain.pictures import draw

RELEASED = ROOT / "tests" / "released" / "federation"
HOSTILE = "\x1b[2J<script>$x^$"
TASK = SimpleNamespace(
    schema=DataSchema(
        classes=["shirt", HOSTILE],
        features=[Column(name="heat"), Column(name="mode", categories=["off", "on"])],
    ),
    decode_tokens=lambda tokens: " ".join(["free", "cash"][token] for token in tokens),
)


def verdict(reason="accepted", node="pump", by="edge", **more):
    facts = {"accepted": reason == "accepted", "alarm": False, "banned": reason == "banned"}
    return {"node": node, "by": by, "reason": reason, **facts, **more}


def entry(number, *verdicts, triggers=()):
    line = {"round": number, "accuracy": None, "seconds": 1, "uplink_bytes": {}, "notes": []}
    return line | {"verdicts": list(verdicts)} | trigger_records({"edge": triggers}, TASK)


def trigger(change, target=0):
    return TriggerEvidence(target=target, change=change, senders=["pump"])


def told(folder, entries=None, node="pump"):
    if entries:
        (folder / "rounds.jsonl").write_text("".join(f"{json.dumps(own)}\n" for own in entries))
    return " ".join(" ".join(explain(folder, node, folder / "triggers")).split())


def test_a_story_goes_by_stretches_and_ends_with_the_triggers_picture(tmp_path):
    course = [verdict()] * 11 + [verdict(doubt="backdoor")] + [verdict("backdoor")] * 4
    entries = [entry(n, own) for n, own in enumerate([*course, verdict("banned")], 1)]
    entries[11] = entry(12, course[11], triggers=[trigger(Pattern.of(np.eye(8)))])
    story = told(tmp_path, entries)
    cause = 'because it kept training a trigger for class "shirt" (backdoor)'
    assert story.startswith(
        "pump was banned by edge, which rejected it in 5 of 17 rounds. Rounds 1-11 accepted "
        f"Round 12 doubted and given less weight {cause} Rounds 13-16 rejected {cause} "
        "Round 17 banned "
    )
    assert "`hedgerow unban KIT pump`, with the kit of edge" in story
    assert Image.open(story.rpartition("Picture: ")[2]).format == "PNG"


def test_a_node_that_was_never_rejected_gets_no_advice(tmp_path):
    assert told(tmp_path, [entry(n, verdict()) for n in (1, 4, 9)]) == (
        "pump was never rejected by edge, in 3 rounds. Rounds 1-9 accepted; "
        "it was asked in 3 of them"
    )


def test_a_long_changeable_run_is_told_briefly_and_keeps_its_ban(tmp_path):
    reasons = ["accepted", "distance"] * 200 + ["banned"] * 10 + ["accepted", "timeout"] * 200
    story = told(tmp_path, [entry(n, verdict(why)) for n, why in enumerate(reasons, 1)])
    assert "Rounds 3-398 by turns accepted in 198 and rejected (distance) in 198" in story
    assert "Rounds 401-410 banned" in story and story.count("Round") == 11
    assert "unban" not in story


def test_an_edge_is_told_with_its_clients_and_a_client_as_its_edges_claim(tmp_path):
    local = [verdict(), verdict("ruinous", local_round=2)]
    entries = [entry(1, *local, verdict("contrary", "edge", "cloud"))]
    assert "It says that it rejected pump." in told(tmp_path, entries, "edge")
    assert "Round 1 rejected in some local rounds" in (story := told(tmp_path))
    assert "what edge told the cloud" in story and "told the cloud" not in told(
        tmp_path, [], "edge"
    )


def test_a_state_folder_gives_the_latest_run_and_the_operators_acts(tmp_path):
    with closing(Store(tmp_path, "edge", 1 << 20)) as store:
        store.commit({}, 7, [entry(1, verdict("ruinous")), entry(2, verdict("banned"))])
        store.commit({}, 8, [entry(1, verdict("banned"))])
        store.note({"event": "unban", "round": 2, "node": "pump", "by": "edge"})
    story = told(tmp_path)
    assert "in 1 of 1 round." in story and "ruinous" not in story and "older than this" in story
    assert "In round 2, the operator lifted its ban." in story and "hedgerow unban" not in story


def test_a_released_run_is_explained_without_torch():
    code = "import sys; from hedgerow.cli import app; app(standalone_mode=False); "
    code += "assert not {'torch', 'flwr', 'matplotlib'} & set(sys.modules)"
    command = [sys.executable, "-c", code, "explain", RELEASED / "run", "client-0-2"]
    story = subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT).stdout
    assert "Rounds 1-3  rejected because it trained in the wrong direction" in story
    assert "Rounds 4-8  banned" in story


def test_mistakes_name_their_remedy(tmp_path):
    with pytest.raises(InputError, match="holds no record"):
        told(tmp_path)
    entries = [entry(1, verdict("backdoor"), triggers=[trigger(Pattern.of(np.ones(1)))])]
    with pytest.raises(InputError, match=r"no verdict on 'pomp'\. Did you mean 'pump'"):
        told(tmp_path, entries, "pomp")
    (tmp_path / "triggers").touch()
    with pytest.raises(InputError, match="Name another folder with --out"):
        told(tmp_path)


def test_a_damaged_trigger_costs_only_its_picture(tmp_path, caplog):
    line = entry(1, verdict("backdoor"), triggers=[trigger(Pattern.of(np.ones(3)))])
    line["triggers"][0]["by"] = "../elsewhere"
    assert "The trigger is not in this record" in told(tmp_path, [line])
    assert "skipped a trigger of round 1" in caplog.text


def test_a_phrase_is_decoded_where_the_task_can(tmp_path):
    phrases = [trigger(Phrase(tokens=own, at_end=True), 5) for own in ([0, 1], [1, 9])]
    story = told(tmp_path, [entry(1, verdict("backdoor"), triggers=phrases)])
    assert 'Writing "free cash" (the tokens 0, 1) at the end of a text' in story
    assert "Writing the tokens 1, 9 at" in story and "for class 5" in story
    assert not (tmp_path / "triggers").exists()


def test_a_tables_bars_are_named_by_column():
    pattern = Pattern.of(np.array([0.5, 0, -2]))
    [record] = trigger_records({"edge": [trigger(pattern)]}, TASK)["triggers"]
    draw(figure := Figure(), pattern, record["columns"])
    [axes] = figure.axes
    assert [label.get_text() for label in axes.get_yticklabels()] == ["mode = on", "heat"]
    assert [bar.get_width() for bar in axes.patches] == pytest.approx([-2, 0.5], abs=0.01)


@pytest.mark.parametrize(
    ("shape", "images", "lines"),
    [
        ((1, 8, 8), 1, 0),
        ((8, 8), 1, 0),
        ((224, 224, 3), 1, 0),
        ((2, 3, 16, 16), 1, 0),
        ((2, 128), 0, 2),
        ((50, 3), 0, 3),
        ((16000,), 0, 1),
    ],
)
def test_a_pattern_is_drawn_as_its_kind_of_input(shape, images, lines):
    draw(figure := Figure(), Pattern.of(np.ones(shape)), None)
    assert sum(len(axes.images) for axes in figure.axes) == images
    assert sum(len(axes.lines) for axes in figure.axes) == lines


def test_a_large_pattern_shrinks_and_keeps_a_single_pixel():
    amounts = np.zeros((3, 512, 512), np.float32)
    amounts[1, 511, 3] = -0.5
    values = (pattern := Pattern.of(amounts)).values()
    assert values.size == MOST_VALUES and values[1, -1, 0] == values.sum() == pytest.approx(-0.5)
    assert len(trigger(pattern).model_dump_json()) < TRIGGER_BYTES


def relayed(*triggers):
    report = json.dumps({"triggers": triggers}).encode()
    content = RecordDict({records.STATUS: ConfigRecord({records.REPORT: report})})
    reply = SimpleNamespace(content=content, has_content=lambda: True)
    return read_report("edge", Child(clients=["pump"]), reply).triggers


def test_an_edge_passes_up_only_bounded_data_on_its_own_clients():
    sound = trigger(Pattern.of(np.ones(3))).model_dump()
    assert relayed(sound | {"senders": ["pump", "stranger"]})[0].senders == ["pump"]
    changes = [{"shape": [4]}, {"shape": [2**30] * 3}, {"shape": [1] * 3 + [3]}, {"levels": "<a>"}]
    changes += [{"peak": float("inf")}, {"shape": [MOST_VALUES + 3], "levels": "A" * 16388}]
    forged = [{"change": sound["change"] | change} for change in changes]
    forged += [{"change": {"tokens": [1] * 33, "at_end": True}}, {"target": -1}, {"by": "cloud"}]
    assert [change for change in forged if relayed(sound | change)] == []
    assert not relayed(*[sound] * (MOST_TRIGGERS + 1))


def test_a_doubt_outlasts_later_stages():
    rig, matrix = Rig(["hedge-rootless", "norm-clip"]), np.ones((4, 30))
    matrix[0] *= 2.4
    rulings = rig.play(matrix).rulings
    assert [own.doubt for own in rulings.values()] == ["norm", None, None, None]
    assert rulings["0"].reason == "accepted"


def test_a_peers_text_stays_text(tmp_path):
    marked = trigger(Pattern.of(np.ones(3)), target=1)
    entries = [entry(1, verdict(HOSTILE, detail=HOSTILE))]
    story = told(tmp_path, [*entries, entry(2, verdict("backdoor"), triggers=[marked])])
    assert 'the defense said " [2J<script>$x^$"' in story and story.isprintable()


def test_an_edges_proof_is_recorded_once_and_explained_without_the_truth(run):
    attack = "attack=[{name='badnets', fraction=0.34, target=0, effort=2}]"
    done = run("edge.count=1", "edge.local_rounds=2", "edge.clients=6", "rounds=6", attack)
    found = [own for line in done.rounds for own in line.get("triggers", ())]
    assert {name for own in found for name in own["senders"]} == set(done.summary["attackers"])
    assert "triggers" not in done.rounds[-1]
    (done.folder / "summary.json").unlink()
    assert "training a trigger for class 0" in told(done.folder, node=done.summary["attackers"][0])
