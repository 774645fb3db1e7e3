import decoding
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, MetricRecord, RecordDict
from hypothesis import given
from hypothesis import strategies as st

from common.link import link_pb2 as pb
from common.link.wire import (
    CHUNK_BYTES,
    TOO_LARGE,
    Assembler,
    Limits,
    Packet,
    WireError,
    pack,
    unpack,
)

numbers = [st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False)]
scalars = [*numbers, st.booleans(), st.text(), st.binary()]


def records(kinds):
    return st.dictionaries(
        st.text(), st.one_of(*kinds, *(st.lists(kind, max_size=3) for kind in kinds)), max_size=4
    )


def frames(packet):
    return [packet.head_frame(), *packet.chunk_frames()]


def blob(size):
    return pack(RecordDict({"c": ConfigRecord({"b": bytes(size)})}), request=7)


@given(
    records(scalars), records(numbers), st.sampled_from([0, 5, CHUNK_BYTES, 2 * CHUNK_BYTES + 1])
)
def test_records_survive_the_wire(config, metrics, size):
    array = Array("uint8", (size,), "raw", b"\x07" * size)
    content = RecordDict(
        {"a": ArrayRecord({"x": array}), "c": ConfigRecord(config), "m": MetricRecord(metrics)}
    )
    assembler = Assembler(Limits(4 * CHUNK_BYTES))
    *partial, packet = map(assembler.feed, frames(pack(content)))
    assert not any(partial)
    for received in (unpack(packet), unpack(Packet.from_bytes(packet.to_bytes()))):
        assert (dict(received["c"]), dict(received["m"]), received["a"]["x"]) == (
            config,
            metrics,
            array,
        )


def test_an_oversized_message_is_refused_at_its_head_and_the_stream_goes_on():
    assembler = Assembler(Limits(100))
    refusal, *rest = map(assembler.feed, frames(blob(3 * CHUNK_BYTES)))
    assert (unpack(refusal).code, refusal.head.request, rest) == (TOO_LARGE, 7, [None] * 3)
    assert list(map(assembler.feed, frames(blob(100))))[-1].blobs == [bytes(100)]


def chunk(size):
    return pb.Frame(chunk=bytes(size)).SerializeToString()


@pytest.mark.parametrize(
    "stream",
    [
        [b"\xff\xff"],
        [b""],
        [chunk(1)],
        [blob(5).head_frame(), chunk(6)],
        [blob(5).head_frame(), chunk(1)],
        [blob(5).head_frame(), blob(5).head_frame()],
    ],
    ids=["junk", "empty", "no head", "too long", "trickle", "two heads"],
)
def test_broken_framing_is_an_error(stream):
    assembler = Assembler(Limits(100))
    with pytest.raises(WireError):
        list(map(assembler.feed, stream))


@given(st.lists(st.tuples(st.integers(0, 999), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_mangled_head_gives_records_a_failure_or_a_wire_error(changes):
    content = RecordDict(
        {"c": ConfigRecord({"t": "x", "l": [1, 2]}), "m": MetricRecord({"n": 1.5})}
    )
    frame = bytearray(pack(content).head_frame())
    for position, byte in changes:
        frame[position % len(frame)] = byte
    try:
        packet = Assembler(Limits(100)).feed(bytes(frame))
    except WireError:
        return
    assert packet is None or isinstance(unpack(packet), RecordDict | Error)


def test_an_endless_message_and_a_long_head_end_the_stream():
    endless = blob(1)
    endless.head.records[0].entries[0].values[0].blob_size = 2**60
    assembler = Assembler(Limits(100))
    assert unpack(assembler.feed(endless.head_frame())).code == TOO_LARGE
    with pytest.raises(WireError, match="far over"):
        assembler.feed(chunk(CHUNK_BYTES))
    long = pack(RecordDict({"c": ConfigRecord({"t": "x" * 2000})}))
    with pytest.raises(WireError, match="the limit is 1000"):
        Assembler(Limits(head=1000)).feed(long.head_frame())


def test_the_body_of_a_reply_that_nobody_waits_for_is_not_kept():
    *_, packet = map(Assembler(Limits(), lambda request: False).feed, frames(blob(2 * CHUNK_BYTES)))
    assert (packet.head.request, packet.blobs) == (7, [])


def test_deep_nesting_is_refused():
    unknown_groups = b"\x7b" * 10_000 + b"\x7c" * 10_000
    with pytest.raises(WireError, match="does not parse"):
        Assembler(Limits()).feed(unknown_groups)


@given(
    st.lists(st.tuples(st.integers(0, 9999), st.binary(max_size=4)), max_size=4), st.integers(0, 3)
)
def test_no_mangled_reply_gets_past_the_decoder_with_an_exception(changes, sample):
    data = bytearray(decoding.samples()[sample])
    for position, replacement in changes:
        data[position % len(data) : position % len(data) + 1] = replacement
    outcome = decoding.decode(bytes(data))
    assert outcome == "accepted" if not changes else outcome in decoding.OUTCOMES
