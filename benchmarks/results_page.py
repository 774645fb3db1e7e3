"""Writing a benchmark's table into a page of the docs."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "results.md"


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def published(section: str, path: Path) -> dict[str, dict[str, str]]:
    """The section's table as it stands: by each row's first cell, its cells by column."""
    text = path.read_text().split(f"<!-- {section} -->")[1].split(f"<!-- /{section} -->")[0]
    lines = [line[2:-2].split(" | ") for line in text.splitlines() if line.startswith("| ")]
    return {cells[0]: dict(zip(lines[0], cells, strict=True)) for cells in lines[2:]}


def publish(section: str, text: str, path: Path = PAGE, names_machine: bool = True) -> None:
    """Replace what stands between the section's two comment markers."""
    machine = (
        f"Measured on {os.cpu_count()} {platform.machine()} cores with Python "
        f"{platform.python_version()}, torch {version('torch')} and flwr {version('flwr')}."
    )
    body = f"{text}\n\n{machine}" if names_machine else text
    block = f"<!-- {section} -->\n{body}\n<!-- /{section} -->"
    pattern = rf"<!-- {section} -->.*<!-- /{section} -->"
    page, found = re.subn(pattern, lambda _: block, path.read_text(), flags=re.DOTALL)
    if not found:
        raise SystemExit(f"{path} has no <!-- {section} --> markers. Restore them.")
    path.write_text(page)
    print(text)
