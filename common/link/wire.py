"""Flower records as packets, and packets as frames."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from flwr.app import Array, ArrayRecord, ConfigRecord, Error, MetricRecord, RecordDict
from google.protobuf.message import DecodeError

from common.config.errors import printable
from common.link import link_pb2 as pb
from common.link.channel import MAX_FRAME_BYTES
from common.training.weights import Weights, byte_size

CHUNK_BYTES = 1 << 20
MAX_BODY_BYTES = 2 << 30
PING = pb.Frame(ping=True).SerializeToString()
FINISHED = "finished"
"""The type of a run's last message, which carries its model."""

# Failure codes that the link itself reports. Flower's own are not negative.
MALFORMED = -1
TOO_LARGE = -2
REVOKED = -3

_SKIPPABLE = 4

_RECORD_TYPES: dict[int, Any] = {
    pb.Record.ARRAYS: ArrayRecord,
    pb.Record.METRICS: MetricRecord,
    pb.Record.CONFIG: ConfigRecord,
}


class WireError(Exception):
    """A peer broke the framing, so nothing more on its stream can be read."""


@dataclass(frozen=True)
class Limits:
    """The most bytes that one message may have."""

    body: int = MAX_BODY_BYTES
    head: int = MAX_FRAME_BYTES

    @classmethod
    def for_model(cls, model: Weights, extra: int = 0, most: int = MAX_BODY_BYTES) -> "Limits":
        """Room for the model twice over, so that a wrong dtype is refused as such."""
        body = min(2 * byte_size(model) + (4 << 20), most) + extra
        return cls(body, min((64 << 10) + 512 * len(model), MAX_FRAME_BYTES))


class _Body:
    """Bytes that come in pieces of one size and leave in pieces of another, with no copy."""

    def __init__(self, pieces: Iterable[bytes | memoryview] = ()) -> None:
        self._pieces = deque(memoryview(piece) for piece in pieces)
        self.size = sum(map(len, self._pieces))

    def add(self, piece: memoryview) -> None:
        self._pieces.append(piece)
        self.size += len(piece)

    def take(self, size: int) -> list[memoryview]:
        taken = []
        self.size -= size
        while size:
            piece = self._pieces.popleft()
            if len(piece) > size:
                self._pieces.appendleft(piece[size:])
            taken.append(piece[:size])
            size -= len(taken[-1])
        return taken


def _chunk_prefix(size: int) -> bytes:
    """The tag of `Frame.chunk`, and a length, which is written as any other integer is."""
    tag = pb.Frame(chunk=b"").SerializeToString()[:1]
    return tag + pb.Value(blob_size=size).SerializeToString()[1:]


@dataclass(frozen=True)
class Packet:
    head: pb.Head
    blobs: list[bytes]

    @property
    def size(self) -> int:
        return self.head.ByteSize() + sum(map(len, self.blobs))

    def head_frame(self) -> bytes:
        return pb.Frame(head=self.head).SerializeToString()

    def chunk_frames(self) -> Iterator[bytes]:
        """Protobuf would copy each chunk three times, so it only supplies the prefix."""
        body = _Body(self.blobs)
        while size := min(body.size, CHUNK_BYTES):
            yield b"".join([_chunk_prefix(size), *body.take(size)])

    def to_bytes(self) -> bytes:
        head = self.head.SerializeToString()
        return b"".join([len(head).to_bytes(4), head, *self.blobs])

    @classmethod
    def from_bytes(cls, data: bytes) -> "Packet":
        end = 4 + int.from_bytes(data[:4])
        head = pb.Head.FromString(data[4:end])
        body = _Body([memoryview(data)[end:]])
        return cls(head, [b"".join(body.take(size)) for size in _blob_sizes(head)])

    def within(self, limit: int) -> "Packet":
        """This packet, or a failure in its place if its head declares more than `limit` bytes."""
        if (size := sum(_blob_sizes(self.head))) <= limit:
            return self
        reason = f"the message has {size} bytes, and this model allows {limit}"
        return pack(Error(TOO_LARGE, reason), request=self.head.request)


def pack(payload: RecordDict | Error, **header: Any) -> Packet:
    packet = Packet(pb.Head(**header), [])
    if isinstance(payload, Error):
        packet.head.failure.code = payload.code
        packet.head.failure.reason = printable(payload.reason or "")
        return packet
    for name, record in payload.items():
        kind = next(kind for kind, cls in _RECORD_TYPES.items() if isinstance(record, cls))
        entries = packet.head.records.add(name=name, kind=kind).entries
        for key, value in record.items():
            items = value if isinstance(value, list) else [value]
            values = [_pack_value(item, packet.blobs) for item in items]
            entries.add(key=key, is_list=isinstance(value, list), values=values)
    return packet


def _pack_value(value: object, blobs: list[bytes]) -> pb.Value:
    match value:
        case bool():
            return pb.Value(flag=value)
        case int() if -(2**63) <= value < 2**63:
            return pb.Value(integer=value)
        case int() | float():
            return pb.Value(real=value)
        case str():
            return pb.Value(text=value)
        case bytes():
            blobs.append(value)
            return pb.Value(blob_size=len(value))
        case Array(dtype=dtype, shape=shape, stype=stype, data=data):
            blobs.append(data)
            return pb.Value(
                array=pb.ArrayInfo(dtype=dtype, shape=shape, stype=stype, size=len(data))
            )
    raise TypeError(f"A record cannot hold a {type(value).__name__}.")


def unpack(packet: Packet) -> RecordDict | Error:
    if packet.head.HasField("failure"):
        return Error(packet.head.failure.code, printable(packet.head.failure.reason))
    blobs = iter(packet.blobs)
    content = RecordDict()
    try:
        for record in packet.head.records:
            if record.name in content:
                raise ValueError("two records have one name")
            content[record.name] = _RECORD_TYPES[record.kind](_unpack_entries(record, blobs))
    except (KeyError, TypeError, ValueError) as error:
        return Error(MALFORMED, printable(f"the records are not valid: {error}"))
    return content


def _unpack_entries(record: pb.Record, blobs: Iterator[bytes]) -> Mapping[str, object]:
    entries = {}
    for entry in record.entries:
        values = [_unpack_value(value, blobs) for value in entry.values]
        if not entry.is_list and len(values) != 1:
            raise ValueError("an entry must hold one value or a list")
        entries[entry.key] = values if entry.is_list else values[0]
    return entries


def _unpack_value(value: pb.Value, blobs: Iterator[bytes]) -> object:
    kind = value.WhichOneof("kind")
    if kind == "array":
        return Array(value.array.dtype, tuple(value.array.shape), value.array.stype, next(blobs))
    return next(blobs) if kind == "blob_size" else getattr(value, kind) if kind else None


def _blob_sizes(head: pb.Head) -> list[int]:
    return [
        value.blob_size or value.array.size
        for record in head.records
        for entry in record.entries
        for value in entry.values
        if value.WhichOneof("kind") in ("blob_size", "array")
    ]


class Assembler:
    """Joins the frames of one stream into packets: one packet for each head.

    A body that is too large is never buffered. Neither is one whose request `is_open` denies, and
    its packet has the head alone.
    """

    def __init__(self, limits: Limits, is_open: Callable[[int], bool] = lambda _: True) -> None:
        self._limits = limits
        self._is_open = is_open
        self._packet: Packet | None = None
        self._sizes: deque[int] = deque()
        """Of the blobs that are still to be kept."""
        self._body = _Body()
        self.missing = 0
        """The bytes that the current message still lacks."""

    def feed(self, data: bytes) -> Packet | None:
        """Return a packet once it is whole, or as soon as it is known to be too large."""
        most = CHUNK_BYTES + 8 if self.missing else self._limits.head
        if len(data) > most:
            raise WireError(f"a frame has {len(data)} bytes, and the limit is {most}")
        if self.missing:
            self._take_chunk(data)
        else:
            head = _head_in(data)
            self.missing = sum(sizes := _blob_sizes(head))
            if self.missing > self._limits.body:
                return Packet(head, []).within(self._limits.body)
            self._packet = Packet(head, [])
            self._sizes = deque(sizes if self._is_open(head.request) else ())
        while self._packet and self._sizes and self._sizes[0] <= self._body.size:
            self._packet.blobs.append(b"".join(self._body.take(self._sizes.popleft())))
        if self.missing:
            return None
        packet, self._packet = self._packet, None
        return packet

    def _take_chunk(self, data: bytes) -> None:
        if self.missing > _SKIPPABLE * self._limits.body + (16 << 20):
            raise WireError("a message is far over the limit")
        # Only full chunks, or a trickle of tiny ones could cost far more than their size.
        size = min(self.missing, CHUNK_BYTES)
        prefix = _chunk_prefix(size)
        if len(data) != len(prefix) + size or not data.startswith(prefix):
            raise WireError("a frame is no chunk of the agreed size")
        self.missing -= size
        if self._sizes:
            self._body.add(memoryview(data)[len(prefix) :])


def _head_in(data: bytes) -> pb.Head:
    try:
        frame = pb.Frame.FromString(data)
    except DecodeError:
        raise WireError("a frame does not parse") from None
    if not frame.HasField("head"):
        raise WireError("a frame is out of order")
    return frame.head
