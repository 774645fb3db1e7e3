"""Asking a running server something, from the command line."""

from collections.abc import Sequence

import grpc
from pydantic import ValidationError

from common.config.errors import InputError, RunError, printable
from common.config.node import NodeConfig, Parent
from common.config.schema import split_address
from common.identity.certificates import Credentials, is_loopback
from common.link.channel import call
from common.link.diagnosis import explain
from common.protocol.status import Answer, Question


def routes_to(config: NodeConfig) -> list[Parent]:
    """A server, or a client's parent. Behind NAT, a server cannot reach its own public address."""
    if not config.serving:
        return [config.parent] if config.parent else []
    host, port = split_address(config.serving.bind)
    is_everywhere = host in ("::", "0.0.0.0")
    local = [f"127.0.0.1:{port}"] if is_everywhere else [config.serving.bind] * is_loopback(host)
    addresses = dict.fromkeys([*local, config.serving.address])
    return [Parent(name=config.name, address=address) for address in addresses]


def ask(credentials: Credentials, routes: Sequence[Parent], question: Question) -> Answer:
    for server in routes:
        try:
            text = call(credentials, server, question.model_dump_json(exclude_none=True))
            return Answer.model_validate_json(text)
        except ValidationError:
            raise RunError(f"{server.name} gave an answer that is not valid.") from None
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.INVALID_ARGUMENT:
                raise InputError(printable(error.details() or "", 1000)) from None
            if error.code() != grpc.StatusCode.UNAVAILABLE or server is routes[-1]:
                cause = explain(error, credentials, server)
                raise RunError(f"No answer from {server.name}: {cause}") from None
    raise AssertionError("there is always a route")
