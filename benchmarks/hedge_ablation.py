"""`hedge` without each of its stages, in a case that the stage is there for."""

from dataclasses import replace
from pathlib import Path

import hedge_field as field
from arena_runs import Run, execute_all
from hedge import PAGE, wronged
from hedge_cases import HEDGE, LABEL_FLIP, LATER, Case, knowing, named
from results_page import publish, table


def cases() -> dict[str, Case]:
    """By the stage."""
    real = {case.label: case for group in field.cases((1,)) for case in group}

    def small(case: Case) -> Case:
        return replace(case, settings=("edge.count=0", "edge.clients=10"))

    return {
        "direction": small(LABEL_FLIP),
        "excuse for foreign inputs": real["Odd cameras"],
        "bound on length": small(named("model-replacement")),
        "shared vote": small(knowing("alie")),
        "mixing": real["`failures`: hidden by 50%"],
        "containment": small(named("edge-case-pgd")),
        "search": real["`activity-lstm`: `badnets`"],
        "repair": real["`spam-tokens`: `badnets`"],
        "review": small(
            replace(LABEL_FLIP, label="`label-flip`, 80%", who="fraction=0.8", seeds=LATER)
        ),
    }


def pairs() -> dict[str, tuple[Run, Run]]:
    """With each stage, and without it."""
    return {
        stage: (case.run(HEDGE, case.seeds[0]), case.controlled("Ablated", stage, case.seeds[0]))
        for stage, case in cases().items()
    }


def cells(case: Case, run: Run, cache: Path) -> list[str]:
    aimed = field.goal(case, [run], cache)
    success = "" if aimed is None else f"{aimed:.1f}"
    return [field.figure(case, [run], cache), success, f"{wronged(run, cache)[0]:.1f}"]


def main() -> None:
    cache, lines = execute_all([run for pair in pairs().values() for run in pair], "hedge"), []
    for (stage, case), pair in zip(cases().items(), pairs().values(), strict=True):
        columns = zip(*(cells(case, run, cache) for run in pair), strict=True)
        lines.append([stage, case.label, *(" / ".join(filter(None, both)) for both in columns)])
    header = ["Stage", "Case", "Figure", "Success", "Honest rejected"]
    publish("ablation", table(header, lines), PAGE, False)


if __name__ == "__main__":
    main()
