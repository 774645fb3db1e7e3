"""Run `up` for each list of overrides in the JSON on stdin, importing torch only once."""

import json
import sys
from pathlib import Path

from hedgerow.lab.up import up
from hedgerow.plan import Plan

for number, overrides in enumerate(json.load(sys.stdin)):
    up(Plan.load(None, overrides), Path(str(number)), lambda _: None, print)
