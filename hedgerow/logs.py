"""How a node's process logs."""

import json
import logging
import os
from datetime import UTC, datetime


class _JsonLines(logging.Formatter):
    def __init__(self, node: str) -> None:
        super().__init__()
        self._node = node

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "node": self._node,
            "message": super().format(record),
        }
        return json.dumps(line | getattr(record, "facts", {}))


def log_to_stderr(node: str = "", as_json: bool = False) -> None:
    handler = logging.StreamHandler()
    plain = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    handler.setFormatter(_JsonLines(node) if as_json else plain)
    logger = logging.getLogger("hedgerow")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
    if as_json:
        # Libraries' lines and Python's warnings would otherwise break the format.
        logging.getLogger().addHandler(handler)
        logging.captureWarnings(True)
        os.environ["GRPC_VERBOSITY"] = "NONE"
