"""A run's last message: its model, signed by the cloud so that no edge can swap it."""

import hashlib

from flwr.app import ArrayRecord, ConfigRecord, RecordDict

from common.identity.certificates import (
    Credentials,
    is_issued_by,
    is_signed_by,
    read_identity,
    sign,
)
from common.link.wire import FINISHED, Packet, pack, unpack
from common.protocol import records
from common.protocol.arrays import Unfit, to_record
from common.training.weights import Weights

_CERTIFICATE, _SIGNATURE = "certificate", "signature"


def _digest(run: int, rounds: str, arrays: ArrayRecord) -> bytes:
    hashes = [(key, hashlib.sha256(array.data).hexdigest()) for key, array in arrays.items()]
    return repr(("final model", run, rounds, sorted(hashes))).encode()


def seal(model: Weights, run: int, rounds: int, terms: ConfigRecord, cloud: Credentials) -> Packet:
    arrays = to_record(model)
    signature = sign(cloud.key, _digest(run, str(rounds), arrays))
    config = ConfigRecord({**terms, _CERTIFICATE: cloud.certificate, _SIGNATURE: signature})
    content = RecordDict({records.ARRAYS: arrays, records.CONFIG: config})
    return pack(content, run=run, type=FINISHED, group=str(rounds))


def unseal(packet: Packet, ca: bytes) -> tuple[ArrayRecord, ConfigRecord]:
    content = unpack(packet)
    match dict(content) if isinstance(content, RecordDict) else None:
        case {records.ARRAYS: ArrayRecord() as arrays, records.CONFIG: ConfigRecord() as config}:
            certificate, signature = config.get(_CERTIFICATE), config.get(_SIGNATURE)
            if (
                isinstance(certificate, bytes)
                and isinstance(signature, bytes)
                and is_issued_by(certificate, ca)
                and read_identity(certificate).role == "cloud"
                and is_signed_by(
                    certificate, _digest(packet.head.run, packet.head.group, arrays), signature
                )
            ):
                return arrays, config
    raise Unfit("malformed", "the cloud did not sign it")
