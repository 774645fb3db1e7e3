"""Every built-in defense, by the name that users write."""

from common.config.catalog import Catalog
from edge_server.defenses.alignins import AlignIns
from edge_server.defenses.arc import Arc
from edge_server.defenses.ariba import Ariba
from edge_server.defenses.attack_adaptive import AttackAdaptive
from edge_server.defenses.auror import Auror
from edge_server.defenses.baffle import Baffle
from edge_server.defenses.bucketing import Bucketing
from edge_server.defenses.bulyan import Bulyan
from edge_server.defenses.centered_clipping import CenteredClipping
from edge_server.defenses.contra import Contra
from edge_server.defenses.dnc import Dnc
from edge_server.defenses.fedavg import FedAvg
from edge_server.defenses.feddiscrete.stage import FedDiscrete
from edge_server.defenses.flame import Flame
from edge_server.defenses.fltrust import FlTrust
from edge_server.defenses.foolsgold import FoolsGold
from edge_server.defenses.frl import Frl
from edge_server.defenses.geometric_median import GeometricMedian
from edge_server.defenses.hedge.rootless import RootlessHedge
from edge_server.defenses.hedge.stage import Hedge
from edge_server.defenses.krum import Krum
from edge_server.defenses.median import Median
from edge_server.defenses.meta_fl import MetaFl
from edge_server.defenses.multi_krum import MultiKrum
from edge_server.defenses.nnm import Nnm
from edge_server.defenses.norm_clip import NormClip
from edge_server.defenses.partfedavg import PartFedAvg
from edge_server.defenses.pca_filter import PcaFilter
from edge_server.defenses.pefl import Pefl
from edge_server.defenses.residual_reweighting import ResidualReweighting
from edge_server.defenses.rlr import Rlr
from edge_server.defenses.robustfl import RobustFl
from edge_server.defenses.signguard import SignGuard
from edge_server.defenses.siren.stage import Siren
from edge_server.defenses.spectral_vae import SpectralVae
from edge_server.defenses.trimmed_mean import TrimmedMean
from edge_server.defenses.weak_dp import WeakDp
from edge_server.defenses.xai_filter import XaiFilter

DEFENSES = Catalog(
    "defense",
    {
        "fedavg": FedAvg,
        "median": Median,
        "trimmed-mean": TrimmedMean,
        "krum": Krum,
        "multi-krum": MultiKrum,
        "flame": Flame,
        "bulyan": Bulyan,
        "geometric-median": GeometricMedian,
        "centered-clipping": CenteredClipping,
        "nnm": Nnm,
        "arc": Arc,
        "bucketing": Bucketing,
        "dnc": Dnc,
        "signguard": SignGuard,
        "alignins": AlignIns,
        "norm-clip": NormClip,
        "weak-dp": WeakDp,
        "rlr": Rlr,
        "foolsgold": FoolsGold,
        "contra": Contra,
        "fltrust": FlTrust,
        "auror": Auror,
        "pefl": Pefl,
        "residual-reweighting": ResidualReweighting,
        "ariba": Ariba,
        "pca-filter": PcaFilter,
        "robustfl": RobustFl,
        "attack-adaptive": AttackAdaptive,
        "spectral-vae": SpectralVae,
        "siren": Siren,
        "baffle": Baffle,
        "meta-fl": MetaFl,
        "partfedavg": PartFedAvg,
        "xai-filter": XaiFilter,
        "frl": Frl,
        "feddiscrete": FedDiscrete,
        "hedge": Hedge,
        "hedge-rootless": RootlessHedge,
    },
)
