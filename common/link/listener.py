"""A mutual-TLS gRPC server on a thread of its own."""

import asyncio
import threading
from collections.abc import Coroutine, Mapping
from typing import Any, TypeVar

import grpc

from common.config.errors import RunError
from common.identity.certificates import Credentials, read_identity
from common.link.channel import CHANNEL_OPTIONS, MAX_FRAME_BYTES, SERVICE

Result = TypeVar("Result")

_ALL_WINDOWS_BYTES, _LEAST_WINDOW_BYTES = 64 << 20, 64 << 10
_SERVER_OPTIONS = [
    *CHANNEL_OPTIONS,
    # With port sharing on, a second server would bind silently and take half the children.
    ("grpc.so_reuseport", 0),
    ("grpc.max_concurrent_streams", 4),
    # A fixed window bounds what gRPC buffers for a sender that is faster than we read.
    ("grpc.http2.bdp_probe", 0),
    # Or each connection would keep a read buffer as large as its largest frame.
    ("grpc.experimental.tcp_max_read_buffer_size", 1 << 16),
    ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
    ("grpc.max_connection_idle_ms", 10_000),
    ("grpc.server_handshake_timeout_ms", 30_000),
]


class Listener:
    def __init__(
        self, credentials: Credentials, bind: str, methods: Mapping[str, Any], children: int
    ) -> None:
        window = min(
            max(_ALL_WINDOWS_BYTES // max(children, 1), _LEAST_WINDOW_BYTES), MAX_FRAME_BYTES
        )
        self._options = [*_SERVER_OPTIONS, ("grpc.http2.lookahead_bytes", window)]
        self._credentials = credentials
        self.loop = asyncio.new_event_loop()
        threading.Thread(target=self.loop.run_forever, name="link", daemon=True).start()
        self.address = self._call(self._listen(bind, methods))

    def _call(self, work: Coroutine[Any, Any, Result]) -> Result:
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    def _tls(self) -> Any:
        own = self._credentials
        return grpc.ssl_server_certificate_configuration([(own.key, own.certificate)], own.ca)

    def _renewed_tls(self) -> Any:
        """gRPC asks before each handshake, so a renewed certificate needs no restart."""
        before, self._credentials = self._credentials, self._credentials.renewed()
        return None if self._credentials is before else self._tls()

    async def _listen(self, bind: str, methods: Mapping[str, Any]) -> str:
        self._server = grpc.aio.server(options=self._options)
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(SERVICE, dict(methods))]
        )
        tls = grpc.dynamic_ssl_server_credentials(
            self._tls(), self._renewed_tls, require_client_authentication=True
        )
        try:
            port = self._server.add_secure_port(bind, tls)
        except RuntimeError:
            name = read_identity(self._credentials.certificate).name
            raise RunError(
                f"Cannot listen on {bind}: the port is in use, or the address is not this "
                f"machine's. Free it, or set nodes.{name}.bind and provision again."
            ) from None
        await self._server.start()
        return f"{bind.rpartition(':')[0]}:{port}"

    def close(self) -> None:
        self._call(self._server.stop(None))
        self.loop.call_soon_threadsafe(self.loop.stop)
