"""Every use of a name that Flower does not promise to keep."""

import time

from flwr.app import Message, Metadata, RecordDict
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

__all__ = ["Run", "allow_messages", "rebuild_message", "set_message_id"]


def allow_messages() -> None:
    """Outside Flower's own runtime, `Message(...)` raises until these ids are set."""
    for name in ("task_id", "run_id", "node_id"):
        try:
            getattr(TaskIdentity, name)
        except RuntimeError:
            setattr(TaskIdentity, name, 1)


def set_message_id(message: Message, message_id: str) -> None:
    vars(message.metadata)["_message_id"] = message_id


def rebuild_message(
    content: RecordDict,
    *,
    run: int,
    request: int,
    node: int,
    message_type: str,
    group: str,
    ttl_s: float,
) -> Message:
    """A request as it arrives at `node`."""
    metadata = Metadata(run, str(request), 1, node, "", group, time.time(), ttl_s, message_type)
    message: Message = Message(content, metadata=metadata)  # type: ignore[call-overload]
    return message
