"""An unchanged Flower strategy as the last stage of a chain."""

import copy
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import Strategy
from pydantic import PrivateAttr

from common.config.errors import InputError, printable
from common.config.schema import MethodSpec
from common.link.grid import ChildGrid, Request
from common.metrics.node import NodeMetrics
from common.protocol import records
from common.protocol.arrays import to_record
from common.state.checkpoint import encode
from common.training.randomness import seed_globals
from common.training.weights import Weights
from edge_server.defenses.base import Briefing, Decision, Defense, Round
from edge_server.defenses.fedavg import by_sample_count
from edge_server.defenses.updates import Updates

_RECORD = "$record"


class _Roster(ChildGrid):
    """Shows the strategy who can be asked. Hedgerow sends the messages that it makes."""

    def connected(self) -> Collection[str]:
        return self.names.values()

    def _send(self, requests: list[Request]) -> None:
        raise InputError("A strategy that sends its own messages cannot serve as a defense.")


class StockStrategy(Defense):
    """The strategy sees screened parameters and capped counts. Buffers stay with Hedgerow."""

    ends_chain = True
    needs_dense = True
    needs_senders = True
    needs_weights = True

    _strategy: Strategy = PrivateAttr()
    _requests: dict[str, Message] = PrivateAttr(default_factory=dict)
    _first: dict[str, Any] = PrivateAttr()

    @classmethod
    def around(cls, found: Any, spec: MethodSpec) -> "StockStrategy":
        """`found` is a Strategy, or a class or function that makes one from the options."""
        try:
            is_ready = isinstance(found, Strategy) and not spec.options
            strategy = copy.deepcopy(found) if is_ready else found(**spec.options)
        except (TypeError, ValueError) as error:
            raise InputError(f"{spec.name} cannot be made from these options: {error}") from None
        if not isinstance(strategy, Strategy):
            raise InputError(
                f"{spec.name} is neither a hedgerow.Defense nor a flwr.serverapp.strategy.Strategy."
            )
        stage = cls()
        stage._strategy = strategy
        stage._first = copy.deepcopy(stage._attributes())
        return stage

    def _layers(self) -> list[Any]:
        """The strategy, and those that it wraps."""
        layers: list[Any] = [self._strategy]
        while isinstance(getattr(layers[-1], "strategy", None), Strategy):
            layers.append(layers[-1].strategy)
        return layers

    def _attributes(self) -> dict[str, Any]:
        """Those that can be stored, such as momentum."""
        found = {}
        for depth, layer in enumerate(self._layers()):
            for key, value in vars(layer).items():
                if isinstance(value, ArrayRecord):
                    value = {_RECORD: {name: array.numpy() for name, array in value.items()}}
                if _is_storable(value):
                    found[f"{depth}.{key}"] = value
        return found

    def _restore(self, stored: dict[str, Any]) -> None:
        layers = self._layers()
        for place, value in copy.deepcopy(self._first | stored).items():
            depth, _, key = place.partition(".")
            is_record = isinstance(value, dict) and _RECORD in value
            setattr(layers[int(depth)], key, to_record(value[_RECORD]) if is_record else value)

    def _keep(self, state: dict[str, Any]) -> None:
        """Only what has changed, so that new options in the federation file still apply."""
        now = self._attributes()
        # One that can no longer be stored stays with the strategy, and must not be reset.
        self._first = {place: value for place, value in self._first.items() if place in now}
        state["attributes"] = {
            place: value
            for place, value in now.items()
            if place not in self._first or encode({"": value}) != encode({"": self._first[place]})
        }

    def least_senders(self) -> int:
        # Below these, Flower's strategies wait without end.
        inner = self._layers()[-1]
        return max(getattr(inner, key, 1) for key in ("min_train_nodes", "min_available_nodes"))

    def brief(self, children: Sequence[str], round: Round) -> Briefing:
        self._requests.clear()
        self._restore(round.state.get("attributes", {}))
        if len(children) < self.least_senders():
            return super().brief(children, round)
        roster = _Roster(children, NodeMetrics())
        seed_globals(round.rng.bytes(32))
        arrays, config = (
            to_record(_parameters(round.model, round)),
            ConfigRecord(dict(round.settings)),
        )
        for message in self._strategy.configure_train(round.number, arrays, config, roster):
            self._requests[roster.names[message.metadata.dst_node_id]] = message
        return {
            name: {
                k: v for r in records.of_kind(ConfigRecord, message).values() for k, v in r.items()
            }
            for name, message in self._requests.items()
        }

    def defend(self, updates: Updates, round: Round) -> Decision:
        # Flower's strategies raise unless every reply has the same metric keys.
        shared = sorted(set.intersection(*(set(sender.metrics) for sender in updates.senders)))
        replies = []
        for index, sender in enumerate(updates.senders):
            metrics = {key: sender.metrics[key] for key in shared}
            content = RecordDict()
            content[records.ARRAYS] = to_record(_parameters(round.model_of(updates, index), round))
            content[records.METRICS] = MetricRecord(
                {**metrics, records.NUM_EXAMPLES: sender.samples}
            )
            replies.append(Message(content, reply_to=self._requests[sender.name]))
        seed_globals(round.rng.bytes(32))
        try:
            arrays, _ = self._strategy.aggregate_train(round.number, replies)
            if arrays is None:
                raise ValueError("it gave no model")
            model = {key: arrays[key].numpy() for key in round.layout.spans}
            aggregate = round.layout.difference(model, round.model)
        except Exception as error:
            note = printable(f"{type(self._strategy).__name__} failed: {error}")
            return Decision(np.zeros(len(updates)), "strategy-failed", note=note)
        self._keep(round.state)
        return by_sample_count(updates, aggregate)


def _is_storable(value: object) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_storable(item) for key, item in value.items())
    if isinstance(value, list):
        return all(map(_is_storable, value))
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biuf"
    return value is None or isinstance(value, int | float | str | np.floating | np.integer)


def _parameters(model: Weights, round: Round) -> Weights:
    return {key: model[key] for key in round.layout.spans}
