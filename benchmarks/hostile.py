"""What a provisioned but hostile client costs its server, and the honest clients beside it."""

import argparse
import random
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import Queue

import grpc
from cluster import Cluster
from flwr.app import ConfigRecord, RecordDict
from results_page import publish, table

from common.identity.kit import Kit
from common.link import channel
from common.link import link_pb2 as pb
from common.link.wire import CHUNK_BYTES, PING, Assembler, Limits, pack

HOSTILE = "client-0-2"
DEADLINE_S = 6
CHUNK = pb.Frame(chunk=bytes(CHUNK_BYTES)).SerializeToString()
MOST_FRAMES = 3000
BOUND_MB = 3 * 4 + 64


def head(request: int, size: int) -> bytes:
    packet = pack(RecordDict({"c": ConfigRecord({"b": b"0"})}), request=request)
    packet.head.records[0].entries[0].values[0].blob_size = size
    return packet.head_frame()


def trickle(request: int) -> Iterator[bytes]:
    yield head(request, 4 * CHUNK_BYTES)
    for _ in range(4):
        time.sleep(DEADLINE_S / 2)
        yield CHUNK


def replays(request: int, first: list[int] = []) -> list[bytes]:  # noqa: B006
    first.append(request)
    return [head(first[0], 4 * CHUNK_BYTES), *[CHUNK] * 4]


ANSWERS: dict[str, Callable[[int], object]] = {
    "nothing": lambda request: [],
    "junk": lambda request: [random.Random(request).randbytes(1000)],
    "truncated": lambda request: [head(request, 4 * CHUNK_BYTES), *[CHUNK] * 3],
    "half, then junk": lambda request: [head(request, 4 * CHUNK_BYTES), *[CHUNK] * 3, CHUNK[::-1]],
    "endless": lambda request: [head(request, 2**60), *[CHUNK] * MOST_FRAMES],
    "trickle": trickle,
    "replays": replays,
    "flood": lambda request: [head(7, 4 * CHUNK_BYTES), *[CHUNK] * 4] * (MOST_FRAMES // 5),
}


def misbehave(kit: Kit, answer: Callable[[int], object]) -> None:
    """Answer each request so, and redial at once, for a bounded time."""
    greeting = [(channel.VERSION_KEY, channel.VERSION), (channel.PROCESS_KEY, "hostile")]
    give_up_at = time.monotonic() + 240
    while time.monotonic() < give_up_at:
        answers: Queue = Queue()
        frames = (frame for sent in iter(answers.get, None) for frame in sent)
        with channel.open_channel(kit.credentials, kit.config.parent) as opened:
            join, assembler = opened.stream_stream(f"/{channel.SERVICE}/Join"), Assembler(Limits())
            with suppress(grpc.RpcError):
                for frame in join(frames, metadata=greeting, timeout=240):
                    if frame != PING and (packet := assembler.feed(frame)):
                        answers.put(answer(packet.head.request))
        answers.put(None)
        time.sleep(0.02)


def suffer(kind: str | None, rounds: int) -> tuple[int, int, float]:
    """The rounds that lasted until the deadline, the honest updates lost, and the peak memory."""
    overrides = ["rounds=100000", "edge.count=0", "edge.clients=3", "attack=[]"]
    overrides += ["cloud.defense=median", f"cloud.deadline_s={DEADLINE_S}", "cloud.interval_s=0.1"]
    with Cluster.of(overrides) as cluster:
        for name, kit in cluster.kits.items():
            if kind and name == HOSTILE:
                cluster.fork(name, lambda kit=kit: misbehave(kit, ANSWERS[kind]))
            else:
                cluster.start(name)
        cluster.wait_for_round(rounds, 200)
        peak = cluster.usage("cloud")["peak"]
        records = cluster.records()[:rounds]
        verdicts = [verdict for record in records for verdict in record["verdicts"]]
        assert any(verdict["node"] == HOSTILE for verdict in verdicts), "it was never asked"
        accepted = sum(v["accepted"] for v in verdicts if v["node"] != HOSTILE)
        stalled = sum(record["seconds"] >= DEADLINE_S for record in records)
        return stalled, 2 * rounds - accepted, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--only", choices=ANSWERS, action="append")
    parser.add_argument("--publish", action="store_true")
    options, rows = parser.parse_args(), []
    *_, usual = suffer(None, options.rounds)
    for kind in options.only or ANSWERS:
        stalled, lost, peak = suffer(kind, options.rounds)
        assert stalled <= 1 and not lost, f"{kind}: {stalled} deadlines, {lost} honest updates lost"
        rows.append([kind, str(stalled), str(lost), f"{max(peak - usual, 0):.0f}"])
        assert peak - usual < BOUND_MB, f"{kind}: {peak - usual:.0f} MB more at the peak"
    header = ["It sends", "Deadlines waited", "Honest updates lost", "Extra peak memory, MB"]
    publish("hostile", table(header, rows)) if options.publish else print(table(header, rows))


if __name__ == "__main__":
    main()
