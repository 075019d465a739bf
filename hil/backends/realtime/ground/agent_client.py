"""The ground station's RPC client for one agent. It reconnects after any failure."""

import asyncio
import time
from collections import deque
from pathlib import Path

from pydantic import ValidationError

from hil.backends.realtime.agent_log import get_agent_log_path
from hil.backends.realtime.messages import AgentStatus, FetchRequest, Request
from hil.backends.realtime.tls import MessageStream, WrongKeyError
from hil.errors import InvalidRunError

ANSWER_TIMEOUT_S = 3.0
_CLOCK_SAMPLE_COUNT = 100


class AgentUnreachableError(InvalidRunError):
    """An agent did not answer."""


class AgentClient:
    def __init__(self, host: str, port: int, key: str) -> None:
        self._host = host
        self._port = port
        self._key = key
        self._stream: MessageStream | None = None
        self._request_lock = asyncio.Lock()
        self._clock_samples: deque[tuple[float, float]] = deque(maxlen=_CLOCK_SAMPLE_COUNT)

    @property
    def clock(self) -> tuple[float, float]:
        """The shortest recent round trip, and the agent's clock offset in it, accurate to half of that trip; in s."""
        return min(self._clock_samples)

    async def send_request(self, request: Request, timeout_s: float = ANSWER_TIMEOUT_S) -> AgentStatus:
        async with self._request_lock:
            try:
                async with asyncio.timeout(timeout_s):
                    return await self._exchange_messages(request)
            except BaseException as error:
                self.close()
                if not isinstance(error, OSError | EOFError | UnicodeError | ValidationError):
                    raise
                reason = "does not answer. Start `hil agent` there, with --listen for that address"
                if isinstance(error, WrongKeyError):
                    reason = "failed the TLS handshake. Give it the fleet's key and this version of swarm-hil"
                raise AgentUnreachableError(f"the agent at {self._host}:{self._port} {reason}") from None

    async def fetch_chunk(self, directory: Path, run_id: str, vehicle: int, suffix: str) -> bool:
        """Append the next chunk of the agent's file to the local copy. Return whether there was one."""
        path = get_agent_log_path(directory, run_id, vehicle, suffix)
        offset = path.stat().st_size if path.exists() else 0
        request = FetchRequest.model_validate({"run_id": run_id, "suffix": suffix, "offset": offset})
        data = (await self.send_request(request, 5 * ANSWER_TIMEOUT_S)).data
        if data:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab") as file:
                file.write(data)
        return bool(data)

    async def fetch_all(self, directory: Path, run_id: str, vehicle: int) -> None:
        for suffix in (".jsonl", ".ulg"):
            while await self.fetch_chunk(directory, run_id, vehicle, suffix):
                pass

    def close(self) -> None:
        if self._stream:
            self._stream.close()
        self._stream = None

    async def _exchange_messages(self, request: Request) -> AgentStatus:
        if not self._stream:
            self._stream = await MessageStream.connect(self._host, self._port, self._key)
        sent_at = time.monotonic()
        await self._stream.send(request.model_dump_json().encode())
        status = AgentStatus.model_validate_json(await self._stream.receive())
        round_trip_s = time.monotonic() - sent_at
        self._clock_samples.append((round_trip_s, status.clock_s - sent_at - round_trip_s / 2))
        return status
