"""Names of the records and keys in a round's messages.

The first group is Flower's convention, so stock strategies and ClientApps fit.
"""

from flwr.app import ConfigRecord, RecordDict

ARRAYS = "arrays"
CONFIG = "config"
METRICS = "metrics"
SERVER_ROUND = "server-round"
NUM_EXAMPLES = "num-examples"
TRAIN_LOSS = "train_loss"

GLOBAL_ROUND = "global-round"
ALARM_CHECK = "query.alarm"

# An optional ConfigRecord in a reply.
STATUS = "hedgerow"
ALARM = "alarm"
NO_UPDATE = "no-update"
REPORT = "report"


def status_of(content: RecordDict, key: str) -> object:
    status = content.get(STATUS)
    return status.get(key) if isinstance(status, ConfigRecord) else None
