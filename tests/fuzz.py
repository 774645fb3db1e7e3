"""`make fuzz`: the wire decoder and the screening, under atheris."""

import logging
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["common", "edge_server", "cloud_server"]):
    from decoding import decode, samples

logging.disable()
with tempfile.TemporaryDirectory() as corpus:
    for number, sample in enumerate(samples()):
        Path(corpus, str(number)).write_bytes(sample)
    atheris.Setup([*sys.argv, corpus], decode)
    atheris.Fuzz()
