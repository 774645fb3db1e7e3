"""What each attack does to FedAvg, and to the rules that it was made to get past."""

from itertools import product, takewhile
from pathlib import Path
from statistics import mean

from arena_runs import Run, execute_all
from results_page import publish, table

SEEDS = (1, 2, 3)
BASE = ("task.model=mlp", "edge.count=0", "edge.clients=20")

UNTARGETED = ("alie", "ipm", "min-max", "min-sum", "fang", "mimic", "poisonedfl")
RULES = {"fedavg": "fedavg", "median": "median", "multi-krum": "{name='multi-krum', f=4}"}
KNOWLEDGE = ("colluders", "full")

LAST_ATTACKED, ROUNDS = 30, 50
STEADY, ONE_SHOT = f"schedule={{stop={LAST_ATTACKED}}}", f"schedule={{once={LAST_ATTACKED}}}"
STEADY_NAMES = (
    *("badnets", "constrain-and-scale", "dba", "model-dependent-trigger", "neurotoxin", "a3fl"),
    *("edge-case", "edge-case-pgd", "edge-case-replacement"),
)
BACKDOORS = {
    **{f"`{name}`": f"name='{name}', {STEADY}" for name in STEADY_NAMES},
    "`edge-case`, not turned": f"name='edge-case', turned=false, {STEADY}",
    "`model-replacement`, once": f"name='model-replacement', {ONE_SHOT}",
    "`semantic`, once": f"name='semantic', {ONE_SHOT}",
    "`badnets`, pixels": f"name='badnets', trigger='pixels', {STEADY}",
    "`badnets`, blended": f"name='badnets', trigger='blended', {STEADY}",
    "`badnets`, norm-matched": f"name='badnets', norm=1, {STEADY}",
    "`badnets`, with Neurotoxin's effort": f"name='badnets', effort=3, {STEADY}",
    "`badnets`, the weaker of two at once": (
        f"name='badnets', effort=3, also=[{{target=1, trigger={{corner='top-left'}}}}], {STEADY}"
    ),
}


def untargeted(attack: str | None, rule: str, knowledge: str, seed: int) -> Run:
    block = f"{{name='{attack}', fraction=0.2, knowledge='{knowledge}'}}" if attack else ""
    return Run((f"seed={seed}", *BASE, "rounds=20", f"attack=[{block}]", f"cloud.defense={rule}"))


def backdoor(block: str, is_sent: bool, seed: int) -> Run:
    # The control learns its trigger all the same, but sends next to nothing.
    silenced = () if is_sent else ("attack.0.norm=1e-9",)
    attack = (f"attack=[{{{block}, fraction=0.2}}]", *silenced)
    return Run((f"seed={seed}", *BASE, f"rounds={ROUNDS}", *attack, "cloud.defense=fedavg"))


def untargeted_row(attack: str | None, cache: Path) -> list[str]:
    def accuracy(rule: str, knowledge: str) -> str:
        runs = (untargeted(attack, rule, knowledge, seed).rounds(cache) for seed in SEEDS)
        return f"{100 * mean(line['accuracy'] for rounds in runs for line in rounds[-4:]):.1f}"

    known = KNOWLEDGE if attack else KNOWLEDGE[:1]
    cells = (" / ".join(accuracy(rule, each) for each in known) for rule in RULES.values())
    return [f"`{attack}`" if attack else "None", *cells]


def backdoor_row(label: str, cache: Path) -> list[str]:
    sent, control = (
        [backdoor(BACKDOORS[label], is_sent, seed).rounds(cache) for seed in SEEDS]
        for is_sent in (True, False)
    )

    def success(line: dict) -> float:
        return min(attack["success"] or 0 for attack in line["attacks"])

    last = LAST_ATTACKED - 1
    figures = (
        [rounds[last]["accuracy"] for rounds in sent],
        [success(rounds[last]) for rounds in control],
        [success(rounds[last]) for rounds in sent],
        [success(rounds[-1]) for rounds in sent],
    )
    lives = (takewhile(lambda line: success(line) >= 0.5, rounds[last + 1 :]) for rounds in sent)
    lifespans = ", ".join(str(len(list(life))) for life in lives)
    return [label, *(f"{100 * mean(shares):.1f}" for shares in figures), lifespans]


def main() -> None:
    names = (None, *UNTARGETED)
    runs = [untargeted(*each) for each in product(names, RULES.values(), KNOWLEDGE, SEEDS)]
    runs += [backdoor(*each) for each in product(BACKDOORS.values(), (True, False), SEEDS)]
    cache = execute_all(runs, "attacks")
    header = ["Attack", *(f"`{rule}`" for rule in RULES)]
    publish("untargeted", table(header, [untargeted_row(name, cache) for name in names]))
    header = ["Backdoor", "Accuracy", "Control", "Success", "20 rounds later", "Lifespans"]
    publish("backdoors", table(header, [backdoor_row(label, cache) for label in BACKDOORS]))


if __name__ == "__main__":
    main()
