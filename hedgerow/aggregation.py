"""A defense as a function of one matrix."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from common.config.errors import InputError
from common.config.schema import MethodSpec, TierSettings
from common.training.randomness import generator
from common.training.ranking import RANKING, inverse, is_permutation, order_of
from common.training.weights import Layout, Vector
from edge_server.chains import build_chain
from edge_server.defenses.base import Round
from edge_server.defenses.catalog import DEFENSES
from edge_server.defenses.chain import Chain, Outcome
from edge_server.defenses.matrix import Matrix
from edge_server.defenses.updates import Sender, Updates

Method = str | Mapping[str, Any]


def chain_of(defense: Method | Sequence[Method], options: Mapping[str, Any]) -> Chain:
    """`options` go to the last stage, but `f` goes to every stage that assumes a count."""
    options = {k: v.item() if isinstance(v, np.generic) else v for k, v in options.items()}
    listed = [defense] if isinstance(defense, str | Mapping) else list(defense)
    specs = TierSettings.parse({"defense": listed}).defense
    f = options.pop("f", None)
    completed = []
    for spec in specs:
        given = spec.options | (options if spec is specs[-1] else {})
        fields = getattr(DEFENSES.built_in.get(spec.name), "model_fields", {})
        if f is not None and "f" in fields and "beta" not in given:
            given = {"f": f} | given
        completed.append(MethodSpec(name=spec.name, **given))
    return build_chain(completed, "defense")


def play(
    chain: Chain, matrix: NDArray[np.float32] | Matrix, senders: list[Sender], round: Round
) -> Outcome:
    """One round with no link. Rows that a stage would not have asked for are left out."""
    asked = chain.brief([sender.name for sender in senders], round)
    updates = Updates(matrix, senders).narrowed(np.array([s.name in asked for s in senders]))
    return chain.defend(updates, round)


def aggregate(
    defense: Method | Sequence[Method],
    matrix: ArrayLike,
    *,
    samples: ArrayLike | None = None,
    seed: int | None = None,
    **options: Any,
) -> Vector:
    """Combine an `n x d` matrix of updates into one float32 vector, starting from fresh state.

    `f` is the assumed number of attackers, `samples` gives each row's count for `fedavg`, and
    `seed` fixes a rule's noise. Where a rule accepts nobody, the result is zero. Non-finite
    input and an unmet need raise `ValueError`. For `frl` and `feddiscrete`, the rows and the
    result are rankings: the numbers 0 to d - 1, from the least useful weight to the most.
    """
    chain = chain_of(defense, options)
    with np.errstate(over="ignore", invalid="ignore"):
        values = np.asarray(matrix, dtype=np.float32)
    if values.ndim != 2 or not values.size:
        raise InputError(f"The matrix has shape {values.shape}. Give one update in each row.")
    rows = Matrix(values, is_screened=False)
    if unmet := chain.unmet_needs(len(values), has_root=False, has_link=False):
        raise InputError(*(f"{need}. Choose another rule, or supply that." for need in unmet))
    counts = np.ones(len(values)) if samples is None else np.asarray(samples, np.float64)
    if counts.shape != (len(values),) or not (np.isfinite(counts) & (counts > 0)).all():
        raise InputError(f"samples must be {len(values)} positive numbers, one for each row.")
    senders = [Sender(f"{row:09d}", float(count)) for row, count in enumerate(counts)]
    base = {"update": np.broadcast_to(np.float32(0), values.shape[1])}
    if chain.needs_rankings:
        if bad := [row for row, ranking in enumerate(rows.values) if not is_permutation(ranking)]:
            raise InputError(
                f"Rows {bad[:10]} are no rankings. Each lists 0 to d - 1, worst first."
            )
        base = {RANKING: np.arange(values.shape[1], dtype=np.float32)}
        moves = np.empty_like(values)
        for move, ranking in zip(moves, values, strict=True):
            np.subtract(inverse(ranking.astype(np.intp)), base[RANKING], out=move)
        rows = Matrix(moves)
    rng = generator(secrets.token_bytes(32) if seed is None else int(seed))
    round = Round(1, base, Layout(base), rng)
    update = play(chain, rows, senders, round).update
    rows.screen()
    update = np.zeros(values.shape[1], np.float32) if update is None else update
    return order_of(base[RANKING] + update).astype(np.float32) if RANKING in base else update
