"""Secure aggregation around any app: the app's update leaves the node only under masks."""

import numpy as np
from flwr.app import (
    ArrayRecord,
    ConfigRecord,
    Context,
    Message,
    MessageType,
    MetricRecord,
    RecordDict,
)

from common.protocol import records
from common.protocol.arrays import Unfit, check_values, from_record, read_like
from common.protocol.responder import App
from common.protocol.secure import terms
from common.protocol.secure.member import CohortMember
from common.state.store import State
from common.training.weights import Layout

_STEPS = {f"{MessageType.QUERY}.{s}": s for s in (terms.SHARE, terms.UPLOAD, terms.UNMASK)}


def securing(app: App, memory: State) -> App:
    member = CohortMember(memory)

    def secured(request: Message, context: Context) -> Message:
        config = dict(records.of_kind(ConfigRecord, request).get(records.CONFIG) or {})
        if step := _STEPS.get(request.metadata.message_type):
            return _status_alone({step: member.answer(step, config)}, request)
        buffers = config.get(terms.HOLD)
        if request.metadata.message_type != MessageType.TRAIN or not isinstance(buffers, list):
            return app(request, context)
        # Read first, since a stock app may change the request's records.
        sent = from_record(records.of_kind(ArrayRecord, request)[records.ARRAYS])
        reply = app(request, context)
        status = records.status_of(reply)
        if reply.has_error() or status.get(records.NO_UPDATE) is True:
            return reply
        # The parent cannot screen what it does not see, so a faulty update stops here.
        arrays, metrics = (
            records.of_kind(ArrayRecord, reply).values(),
            records.of_kind(MetricRecord, reply),
        )
        if len(arrays) != 1 or len(metrics) != 1:
            raise Unfit("malformed", "the reply needs one ArrayRecord and one MetricRecord")
        model, layout = read_like(next(iter(arrays)), sent), Layout(sent, list(map(str, buffers)))
        update, reported = layout.difference(model, sent), next(iter(metrics.values()))
        check_values(model | {"the update": update})
        count, loss = reported.get(records.NUM_EXAMPLES), reported.get(records.TRAIN_LOSS)
        if not isinstance(count, int | float) or not 1 <= count < np.inf:
            raise Unfit("sample-count", f"{records.NUM_EXAMPLES} is {count!r:.40}")
        known_loss = [loss, 1] if isinstance(loss, float) and np.isfinite(loss) else [0, 0]
        changes = (np.subtract(model[k], sent[k], dtype=float).ravel() for k in layout.buffers)
        extras = np.concatenate([[1, count, *known_loss, 0], *changes], dtype=float)
        return _status_alone({**status, terms.KEYS: member.hold(update, extras)}, request)

    return secured


def _status_alone(status: dict[str, object], request: Message) -> Message:
    record = ConfigRecord(status)  # type: ignore[arg-type]
    return Message(RecordDict({records.STATUS: record}), reply_to=request)
