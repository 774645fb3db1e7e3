"""Compressing a child's reply on its way out, whichever app made it."""

from contextlib import suppress

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Context, Message

from common.protocol import records
from common.protocol.arrays import Unfit, from_record, read_like, to_record
from common.protocol.compression import AnyCodec, Codec, codec_among
from common.protocol.responder import App
from common.state.store import State
from common.training.weights import Layout, Vector


def _with_feedback(codec: AnyCodec, update: Vector, memory: State) -> bytes:
    if not isinstance(codec, Codec) or codec.top_share is None:
        return codec.compress(update)
    with np.errstate(over="ignore", invalid="ignore"):
        update += memory.pop("unsent", 0)
        data = codec.compress(update)
        unsent = update - codec.expand(data, np.empty_like(update))
    # One broken round must not spoil all later ones.
    if np.isfinite(unsent).all():
        memory["unsent"] = unsent
    return data


def packing(app: App, memory: State) -> App:
    """`memory` keeps what `top-k` has left out so far, which joins the next update."""

    def packed(request: Message, context: Context) -> Message:
        config = records.of_kind(ConfigRecord, request).get(records.CONFIG) or ConfigRecord()
        buffers = config.get(records.EXACT_KEYS)
        if request.metadata.message_type != "train" or not isinstance(buffers, list):
            return app(request, context)
        # Read first, since a stock app may change the request's records.
        sent = from_record(records.of_kind(ArrayRecord, request)[records.ARRAYS])
        layout = Layout(sent, list(map(str, buffers)))
        codec = codec_among(dict(config), sent)
        reply = app(request, context)
        found = list(records.of_kind(ArrayRecord, reply).items())
        # Anything else goes up as it is, for the parent's screening to name the fault.
        with suppress(Unfit):
            if codec and len(found) == 1:
                [(name, record)] = found
                model = read_like(record, sent)
                update = layout.difference(model, sent)
                data = _with_feedback(codec, update, memory)
                reply.content[name] = to_record({key: model[key] for key in layout.buffers})
                status = ConfigRecord({**records.status_of(reply), records.PACKED: data})  # type: ignore[dict-item]
                reply.content[records.STATUS] = status
        return reply

    return packed
