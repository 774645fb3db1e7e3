"""What either of Siren's rules finds in one round."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edge_server.defenses.updates import Floats

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Findings:
    reasons: list[str]
    """Why each sender is rejected; empty if it passed."""
    guilty: Mask
    """Who gets a penalty."""
    accuracy: Floats
    scales: Floats | None = None
    alarm_upheld: bool = False
