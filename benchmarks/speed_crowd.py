"""One edge with 100 and with 1,000 connected clients. One process plays them all, over TLS."""

import asyncio
import resource
import time
from functools import partial

import grpc
import numpy as np
from cluster import Cluster
from flwr.app import MetricRecord, RecordDict
from idle import idle
from speed_rounds import PATIENCE_S, TASK, mark_each_round, marked
from stopwatch import figure, judged, ms, show

from common.identity.certificates import tls_name
from common.identity.kit import Kit
from common.link import channel
from common.link.wire import PING, Assembler, Limits, Packet, pack
from common.protocol.arrays import to_record

ROUNDS = 6
_DISTINCT_REPLIES = 16


async def _client(
    kit: Kit,
    reply: Packet,
    chunks: list[bytes],
    dialling: asyncio.Semaphore,
    together: asyncio.Barrier,
):
    own, parent = kit.credentials, kit.config.parent
    tls = grpc.ssl_channel_credentials(own.ca, own.key, own.certificate)
    options = [("grpc.default_authority", tls_name(parent.name)), ("grpc.enable_http_proxy", 0)]
    greeting = [(channel.VERSION_KEY, channel.VERSION), (channel.PROCESS_KEY, "crowd")]
    async with grpc.aio.secure_channel(parent.address, tls, options) as opened:
        async with dialling:
            stream = opened.stream_stream(f"/{channel.SERVICE}/Join")(metadata=greeting)
            await stream.initial_metadata()
        assembler = Assembler(Limits(), is_open=lambda _: False)
        async for frame in stream:
            if frame == PING:
                await stream.write(PING)
            elif request := assembler.feed(frame):
                # Training would have them all reply at about the same time.
                await together.wait()
                reply.head.request = request.head.request
                for answer in (reply.head_frame(), *chunks):
                    await stream.write(answer)


def _play(kits: list[Kit]) -> None:
    replies = []
    for seed in range(_DISTINCT_REPLIES):
        rng, count = np.random.default_rng(seed), MetricRecord({"num-examples": 1})
        model = {str(i): rng.random(a.shape, np.float32) for i, a in enumerate(idle.layers())}
        reply = pack(RecordDict({"arrays": to_record(model), "metrics": count}))
        replies.append((reply, list(reply.chunk_frames())))

    async def everyone() -> None:
        gates = asyncio.Semaphore(16), asyncio.Barrier(len(kits))
        await asyncio.gather(
            *(_client(kit, *replies[i % len(replies)], *gates) for i, kit in enumerate(kits))
        )

    asyncio.run(everyone())


def measure(clients: int) -> tuple[float, float, float, float]:
    """A round's seconds, the edge's processor seconds in it, and its idle and further MB."""
    rules = ["edge.defense=median", "cloud.defense=fedavg"]
    overrides = [*TASK, "edge.count=1", f"edge.clients={clients}", *rules, f"rounds={ROUNDS}"]
    with marked(1, ROUNDS) as median, Cluster.of(overrides) as cluster:
        cluster.start("edge-0")
        cluster.wait_for_log("edge-0", " ready", 1)
        cluster.fork(
            "crowd", partial(_play, [cluster.kits[n] for n in cluster.plan.topology.clients])
        )
        cluster.wait_for_log("edge-0", " connected\n", clients)
        time.sleep(1)
        at_rest = cluster.usage("edge-0")["memory"]
        cluster.start("cloud", mark_each_round)
        cluster.wait_for_round(1, PATIENCE_S)
        before = cluster.usage("edge-0")["seconds"]
        cluster.wait_for_round(ROUNDS, PATIENCE_S)
        after = cluster.usage("edge-0")
        for record in cluster.records():
            assert sum(verdict["accepted"] for verdict in record["verdicts"]) == clients + 1
        busy = (after["seconds"] - before) / (ROUNDS - 1)
        return median(), busy, at_rest, after["peak"] - at_rest


def estimate(round_s: float, busy_s: float, at_rest: float, above: float) -> None:
    """For 100,000 devices, from what one edge of 1,000 cost."""
    edges, memory = 100, (at_rest + above) / 1024
    rows = [
        ["Edges of 1,000 devices", f"{edges}"],
        ["Memory, GiB: each edge, and all", f"{figure(memory)} and {figure(edges * memory)}"],
        [
            "Processor seconds a round: each edge, and all",
            f"{figure(busy_s)} and {figure(edges * busy_s)}",
        ],
        ["Seconds a round at the cloud, which has 100 children", figure(round_s)],
    ]
    show("estimate", ["With a 1 MB model and the median", ""], rows)


def main() -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    few, many = measure(100), measure(1000)
    slower, share = many[0] / few[0], many[3] * 2**20 / 1e9
    rows = [
        ["A round, ms", ms(few[0]), ms(many[0]), judged(slower, slower <= 12) + " times as long"],
        ["The edge's processor time in it, ms", ms(few[1]), ms(many[1]), ""],
        ["Memory at rest, MiB", figure(few[2]), figure(many[2]), ""],
        [
            "Peak memory above that, MiB",
            *(figure(few[3]), figure(many[3])),
            judged(share, share <= 1.5) + " times the updates",
        ],
    ]
    show("crowd", ["", "100 clients", "1,000 clients", "At 1,000"], rows)
    estimate(few[0], *many[1:])


if __name__ == "__main__":
    main()
