"""How a node's process logs."""

import logging


def log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logger = logging.getLogger("hedgerow")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
