"""`hil proxy`: the traffic shaper as a standalone server, between any MQTT clients and a broker."""

import asyncio
import select
import selectors
import threading
import weakref
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, Self

from hil.config.links import load_link
from hil.errors import BrokerUnreachableError, InputError
from hil.link.address import BrokerAddress, parse_host_port
from hil.link.proxy.session import CONNECT_TIMEOUT_S, Session
from hil.link.proxy.wall_clock import WallClockShaper
from hil.scenario.strict import MAX_SEED, check_range


class _PreciseSelector(selectors.DefaultSelector):
    """epoll (or kqueue) with the timeout resolution of `select`.

    epoll alone rounds each timeout up to a millisecond, which would all be error in the delay. `select` alone reports
    sockets in descriptor order and not in arrival order, which reorders the packets of different clients.
    """

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout != 0:
            select.select([self], [], [], timeout)
        return super().select(0)


class Proxy:
    """An MQTT proxy that applies a link profile, in a background thread, for the duration of a `with` block.

    Args:
        broker: The upstream broker's mqtt:// or mqtts:// URL, without credentials: each client sends its own.
        link: A built-in name or the path of a link profile.
        listen: HOST:PORT, or a PORT on loopback. Port 0 selects a free port.
        seed: The seed of the random losses and delays.
        broker_ca: The PEM certificate of the authority of an mqtts:// broker.

    Attributes:
        host: The address that clients connect to.
        port: The port that clients connect to. Inside the `with` block it is never 0.

    Raises:
        InputError: An argument is invalid or, on entry, the address cannot be bound.
        BrokerUnreachableError: On entry, the broker does not accept a connection.
    """

    def __init__(
        self,
        broker: str,
        link: str | Path = "lossy20",
        *,
        listen: str = "127.0.0.1:0",
        seed: int = 0,
        broker_ca: str | Path | None = None,
    ) -> None:
        self.profile = load_link(link, error_context="`link=`")
        self.broker = BrokerAddress.parse(broker, broker_ca)
        if self.broker.login.username:
            raise InputError("`broker=`: takes no credentials here, since each client sends its own. Remove them")
        self.host, self.port = parse_host_port(listen, "`listen=`")
        check_range("`seed=`", seed, 0, MAX_SEED)
        self._seed = seed
        self._loop = asyncio.SelectorEventLoop(_PreciseSelector())
        self._thread = threading.Thread(target=self._loop.run_forever, name="hil-proxy", daemon=True)
        self._sessions: weakref.WeakSet[Session] = weakref.WeakSet()
        self._final_counters: dict[str, Any] | None = None

    def __enter__(self) -> Self:
        self._thread.start()
        try:
            self._run_in_loop(self._start_server())
        except BaseException:
            self._stop_loop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._final_counters = self._run_in_loop(self._stop_server())
        self._stop_loop()

    def counters(self) -> dict[str, Any]:
        """Return the traffic counters by name: the current ones, or the final ones after the `with` block."""

        async def get_counters() -> dict[str, Any]:
            return self._shaper.get_counters()

        return self._final_counters or self._run_in_loop(get_counters())

    def _run_in_loop[Result](self, coroutine: Coroutine[Any, Any, Result]) -> Result:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start_server(self) -> None:
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                _, writer = await asyncio.open_connection(self.broker.host, self.broker.port, ssl=self.broker.tls)
        except OSError as error:
            reason = str(error) or f"no response within {CONNECT_TIMEOUT_S:g} s"
            raise BrokerUnreachableError(f"cannot use the broker at {self.broker}: {reason}") from None
        writer.close()
        self._shaper = WallClockShaper(self.profile, self._seed)
        try:
            self._server = await self._loop.create_server(self._create_session, self.host, self.port)
        except OSError as error:
            raise InputError(f"`listen=`: cannot listen on {self.host}:{self.port}: {error.strerror}") from error
        self.port = self._server.sockets[0].getsockname()[1]

    def _create_session(self) -> asyncio.Protocol:
        session = Session(self.broker, self._shaper)
        self._sessions.add(session)
        return session.client

    async def _stop_server(self) -> dict[str, Any]:
        counters = self._shaper.get_counters()
        self._server.close()
        for session in list(self._sessions):
            session.close()
        await asyncio.sleep(0)
        return counters

    def _stop_loop(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
