from contextlib import closing

import pytest

from common.state.store import Store
from hedgerow.audit import read_events


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ([False, True, True, False], ["ban", "return"]),
        ([True, "unban", False], ["ban", "unban"]),
        ([True, "unban", True, False], ["ban", "unban"]),
        ([True, "unban", True, False, True], ["ban", "unban", "ban"]),
    ],
)
def test_bans_and_returns_are_listed_only_where_they_happen(tmp_path, history, expected):
    who = {"node": "pump", "by": "edge"}
    with closing(Store(tmp_path, "edge", 1 << 20)) as store:
        for number, step in enumerate(history):
            if step == "unban":
                store.note({"event": "unban", "round": number, **who})
            else:
                verdicts = [{"banned": step, "alarm": False, **who}]
                store.commit({}, 1, [{"round": number, "verdicts": verdicts, "notes": []}])
    assert [e["event"] for e in read_events(tmp_path) if e["event"] != "verdict"] == expected
