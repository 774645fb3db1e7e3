"""Every built-in defense, by the name that users write."""

from common.config.catalog import Catalog
from edge_server.defenses.fedavg import FedAvg
from edge_server.defenses.flame import Flame
from edge_server.defenses.krum import Krum
from edge_server.defenses.median import Median
from edge_server.defenses.multi_krum import MultiKrum
from edge_server.defenses.siren.stage import Siren
from edge_server.defenses.trimmed_mean import TrimmedMean

DEFENSES = Catalog(
    "defense",
    {
        "fedavg": FedAvg,
        "median": Median,
        "trimmed-mean": TrimmedMean,
        "krum": Krum,
        "multi-krum": MultiKrum,
        "flame": Flame,
        "siren": Siren,
    },
)
