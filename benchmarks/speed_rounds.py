"""Rounds with idle clients: Hedgerow, Flower's two runtimes, and a bare copy over TLS."""

import os
import shutil
import socket
import ssl
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from cluster import Cluster, free_addresses
from idle import idle
from stopwatch import best_time, figure, judged, ms, show

from cloud_server.run_folder import RunFolder
from common.identity.kit import CERTIFICATE_FILE, KEY_FILE

CLIENTS = 4
APP = Path(idle.__file__)
BIN = Path(sys.executable).parent
TASK = [f"task.file={APP}", f"task.client_app={APP}:client", "attack=[]"]
PATIENCE_S = 900

Start = Callable[..., subprocess.Popen]


@contextmanager
def marked(megabytes: int, rounds: int) -> Iterator[Callable[[], float]]:
    """Gives a function for the median time between the ends of rounds, without the first."""
    with TemporaryDirectory() as folder:
        marks = Path(folder, "marks")
        settings = {"MB": megabytes, "ROUNDS": rounds, "CLIENTS": CLIENTS, "MARKS": marks}
        os.environ |= {f"IDLE_{name}": str(value) for name, value in settings.items()}
        yield lambda: float(np.median(np.diff(np.loadtxt(marks)[-rounds:])))


def mark_each_round() -> None:
    append = RunFolder.append_round
    RunFolder.append_round = lambda *arguments: (append(*arguments), idle.mark_round())[0]


def hedgerow_round(megabytes: int, rounds: int, edges: int) -> float:
    shape = [f"edge.count={edges}", f"edge.clients={CLIENTS // (edges or 1)}"]
    rules = [f"{tier}.defense=fedavg" for tier in ("edge", "cloud")]
    overrides = [*TASK, *shape, *rules, f"rounds={rounds}"]
    with marked(megabytes, rounds) as median, Cluster.of(overrides) as cluster:
        for name in cluster.kits:
            cluster.start(name, mark_each_round)
        cluster.wait_for_exit(["cloud"], PATIENCE_S)
        assert all(v["accepted"] for record in cluster.records() for v in record["verdicts"])
        return median()


@contextmanager
def processes() -> Iterator[tuple[Path, Start]]:
    with TemporaryDirectory() as folder, ExitStack() as stack:
        log = stack.enter_context(Path(folder, "log").open("a"))
        env = os.environ | {
            "FLWR_HOME": folder,
            "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        }

        def start(*command: object) -> subprocess.Popen:
            words = list(map(str, command))
            process = subprocess.Popen(words, cwd=folder, env=env, stdout=log, stderr=log)
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        yield Path(folder), start


def wait_for_listener(address: str) -> None:
    host, port = address.split(":")
    for _ in range(600):
        with socket.socket() as probe:
            if not probe.connect_ex((host, int(port))):
                return
        time.sleep(0.1)
    raise SystemExit(f"Flower did not listen on {address}.")


def start_server_round(megabytes: int, rounds: int, has_tls: bool) -> float:
    [address] = free_addresses(1)
    with marked(megabytes, rounds) as median, processes() as (_, start), Cluster.of([]) as cluster:
        kit = cluster.folder / "kits" / "cloud"
        tls = [kit / "ca.pem", kit / CERTIFICATE_FILE, kit / KEY_FILE] * has_tls
        server = start(sys.executable, APP, "server", address, *tls)
        wait_for_listener(address)
        for _ in range(CLIENTS):
            start(sys.executable, APP, "client", address, *tls)
        assert server.wait(PATIENCE_S) == 0
        return median()


def superlink_round(megabytes: int, rounds: int) -> float:
    link, *nodes = free_addresses(CLIENTS + 1)
    with marked(megabytes, rounds) as median, processes() as (folder, start):
        settings = f'[superlink.bench]\naddress = "{link}"\ninsecure = true\n'
        (folder / "config.toml").write_text(f'[superlink]\ndefault = "bench"\n{settings}')

        def on(address: str) -> list[str]:
            return ["--insecure", "--host=127.0.0.1", f"--port={address.split(':')[1]}"]

        start("flower-superlink", *on(link))
        wait_for_listener(link)
        for node in nodes:
            start("flower-supernode", *on(node), f"--superlink={link}")
        app = shutil.copytree(APP.parent, folder / "app")
        assert start("flwr", "run", app, "bench", "--stream").wait(PATIENCE_S) == 0
        return median()


def _fill(link: ssl.SSLSocket, buffer: bytearray) -> bool:
    view = memoryview(buffer)
    while view and (count := link.recv_into(view)):
        view = view[count:]
    return not view


def _echo(address: tuple[str, int], authority: Path, size: int) -> None:
    context, buffer = ssl.create_default_context(cafile=authority), bytearray(size)
    context.check_hostname = False
    with context.wrap_socket(socket.create_connection(address)) as link:
        while _fill(link, buffer):
            link.sendall(buffer)


def bare_copy(megabytes: int) -> float:
    """The same bytes down to each client's process and back, with Python's `ssl`."""
    size, context = megabytes * 10**6, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with Cluster.of([]) as cluster, socket.create_server(("127.0.0.1", 0)) as listener:
        kit = cluster.folder / "kits" / "cloud"
        context.load_cert_chain(kit / CERTIFICATE_FILE, kit / KEY_FILE)
        for number in range(CLIENTS):
            echo = partial(_echo, listener.getsockname(), kit / "ca.pem", size)
            cluster.fork(f"echo-{number}", echo)
        links = [context.wrap_socket(listener.accept()[0], True) for _ in range(CLIENTS)]
        model, buffers = os.urandom(size), [bytearray(size) for _ in links]

        def exchange(link: ssl.SSLSocket, buffer: bytearray) -> None:
            link.sendall(model)
            assert _fill(link, buffer)

        with ThreadPoolExecutor(CLIENTS) as pool:
            return best_time(lambda: list(pool.map(exchange, links, buffers)))


def main() -> None:
    rows = []

    def add(work: str, ours: float, peer: str, theirs: float, target: float) -> None:
        ratio = judged(theirs / ours, theirs >= target * ours)
        rows.append([work, ms(ours), peer, ms(theirs), ratio, figure(target)])

    three_tiers = hedgerow_round(1, 100, edges=2)
    add("Three tiers, 1 MB", three_tiers, "SuperLink, one tier, no TLS", superlink_round(1, 3), 100)
    for megabytes, rounds in ((1, 200), (45, 10)):
        work, ours = f"One tier, {megabytes} MB", hedgerow_round(megabytes, rounds, edges=0)
        for has_tls, peer in ((True, "`start_server`"), (False, "`start_server`, no TLS")):
            add(work, ours, peer, start_server_round(megabytes, rounds, has_tls), 2)
    add(work, ours, "A bare TLS copy", bare_copy(megabytes), 1 / 3)
    show("rounds", ["Round", "Hedgerow", "Peer", "Its time", "Ratio", "Target"], rows)


if __name__ == "__main__":
    main()
