"""A container's health check: every node whose kit is under /kit answers on its metrics port."""

import json
from http.client import HTTPConnection
from pathlib import Path

kits = [*Path("/kit").glob("kit.json"), *Path("/kit").glob("[!.]*/kit.json")]
for kit in kits:
    address = json.loads(kit.read_bytes())["metrics"].replace("0.0.0.0:", "127.0.0.1:")
    connection = HTTPConnection(address, timeout=20)
    connection.request("GET", "/metrics")
    if connection.getresponse().status != 200:
        raise SystemExit(f"{address} is not healthy")
raise SystemExit(0 if kits else "there is no kit under /kit")
