"""The docs agree with the code. `python tests/test_docs.py` rewrites the tables of methods."""

import re

import pytest
from support import ROOT
from typer.main import get_command

from common.config import schema
from hedgerow.cli import app
from hedgerow.methods import describe_methods, format_option

METHODS = ROOT / "docs" / "methods.md"


def option_cell(option):
    return f"`{format_option(option)}`: {option['description']}"


def cells(method):
    options = "<br>".join(map(option_cell, method["options"]))
    row = {"Name": f"`{method['name']}`", "Does": method["summary"], "Options": options}
    if "needs" in method:
        row["Needs"] = ", ".join(method["needs"])
        row["Paper, and departures"] = f"{method['paper']} {method.get('departs', '')}".strip()
        row["Weakness"] = method["weak"]
    return row


def with_current_tables(page):
    for kind, methods in describe_methods().items():
        columns = list(cells(methods[0]))
        lines = [columns, ["---"] * len(columns), *(cells(method).values() for method in methods)]
        rows = [f"<!-- {kind} -->", *(f"| {' | '.join(line)} |" for line in lines)]
        table = "\n".join([*rows, f"<!-- /{kind} -->"])
        before, _, after = re.split(rf"<!-- /?{kind} -->", page)
        page = before + table + after
    return page


def test_the_tables_of_methods_are_current():
    assert METHODS.read_text() == with_current_tables(METHODS.read_text())


@pytest.mark.parametrize(
    "name",
    [
        "TaskSettings",
        "TrainSettings",
        "EdgeSettings",
        "CloudSettings",
        "OptimizerSettings",
        "AttackBlock",
        "NodeSettings",
    ],
)
def test_every_key_is_documented(name):
    page = (ROOT / "docs" / "configuration.md").read_text()
    keys = getattr(schema, name).model_fields
    assert [key for key in keys if not re.search(rf"[`.]{key}`", page)] == []


def test_every_command_and_alert_is_documented():
    commands = (ROOT / "docs" / "commands.md").read_text()
    assert [
        name for name in get_command(app).commands if f"`hedgerow {name} " not in commands
    ] == []
    alerts = re.findall(
        r"alert: Hedgerow(\w+)", (ROOT / "deploy/prometheus/alerts.yml").read_text()
    )
    monitoring = (ROOT / "docs" / "monitoring.md").read_text()
    assert alerts and [name for name in alerts if f"`{name}`" not in monitoring] == []


def test_links_lead_to_files():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
        assert [target for target in targets if not (page.parent / target).exists()] == [], page


if __name__ == "__main__":
    METHODS.write_text(with_current_tables(METHODS.read_text()))
