"""One vehicle's MQTT broker.

It runs in the runner's own event loop. A separate broker would reorder the messages of different clients, so a tick
could overtake the messages that are due before it, and lockstep runs would not repeat.
"""

import asyncio
import functools
from collections.abc import Callable

from paho.mqtt.client import topic_matches_sub

from hil.backends.external.mqtt_session import MqttSession, estimate_memory_bytes
from hil.link.proxy.packets import Message

MAX_CLIENT_COUNT = 255
MAX_RETAINED_BYTES = 16_777_216
_KEEP_ALIVE_TIMEOUT_FACTOR = 1.5  # Set by the MQTT specification.


class VehicleBroker:
    def __init__(self, on_publish: Callable[[MqttSession, Message], None]) -> None:
        """`on_publish` is given each message and will of this vehicle's clients, after the vehicle's subscribers."""
        self.url = ""
        self.is_up = True
        self.client_error = ""
        """The first protocol error of a client."""
        self._on_publish = on_publish
        self._server: asyncio.Server | None = None
        self._connections: set[MqttSession] = set()
        self._sessions: dict[str, MqttSession] = {}
        self._retained: dict[str, Message] = {}
        self._retained_bytes = 0
        self._get_subscribers = functools.lru_cache(4096)(self._find_subscribers)

    async def start_server(self) -> None:
        def accept_connection() -> asyncio.Protocol:
            session = MqttSession(self)
            self._connections.add(session)
            return session.endpoint

        self._server = await asyncio.get_running_loop().create_server(accept_connection, "127.0.0.1", 0)
        self.url = f"mqtt://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    def has_subscriber(self, topic: str) -> bool:
        return bool(self._get_subscribers(topic, None))

    def deliver_message(self, message: Message, publisher: MqttSession | None = None) -> None:
        """Retain `message` if it asks for that, and send it to this vehicle's subscribers."""
        if message.retain:
            self._retain_message(message)
        for session, matches in self._get_subscribers(message.topic, publisher):
            session.send_matching(message, matches)

    def disconnect_clients(self, publishes_wills: bool) -> None:
        for session in [*self._sessions.values(), *self._connections]:
            session.close(publishes_wills)

    def expire_clients(self, idle_s: float) -> None:
        """Disconnect each client whose keep-alive does not allow `idle_s` seconds without a packet."""
        for session in list(self._sessions.values()):
            if session.connect and 0 < session.connect.keep_alive_s * _KEEP_ALIVE_TIMEOUT_FACTOR < idle_s:
                session.close()

    def set_up(self, is_up: bool) -> None:
        """A broker that is down has no clients and no retained messages, and refuses connections."""
        self.is_up = is_up
        if not is_up:
            self.disconnect_clients(publishes_wills=False)
            self._retained.clear()
            self._retained_bytes = 0

    def close(self) -> None:
        if self._server:
            self._server.close()
        self.set_up(False)

    def admit_session(self, session: MqttSession) -> bool:
        assert session.connect
        if previous_session := self._sessions.get(session.connect.client_id):
            previous_session.close()
        if not self.is_up or len(self._sessions) >= MAX_CLIENT_COUNT:
            return False
        self._sessions[session.connect.client_id] = session
        return True

    def remove_session(self, session: MqttSession) -> None:
        self._connections.discard(session)
        self.client_error = self.client_error or session.error
        if session.connect and self._sessions.get(session.connect.client_id) is session:
            del self._sessions[session.connect.client_id]
            self.handle_subscription_change()

    def handle_publish(self, session: MqttSession, message: Message) -> None:
        self.deliver_message(message, session)
        self._on_publish(session, message)

    def list_retained(self, topic_filter: str) -> list[Message]:
        return [message for topic, message in self._retained.items() if topic_matches_sub(topic_filter, topic)]

    def handle_subscription_change(self) -> None:
        self._get_subscribers.cache_clear()

    def _find_subscribers(self, topic: str, publisher: MqttSession | None) -> list[tuple[MqttSession, list[int]]]:
        return [
            (session, matches)
            for session in self._sessions.values()
            if (matches := session.match_topic(topic, is_own_message=session is publisher))
        ]

    def _retain_message(self, message: Message) -> None:
        """An empty payload removes the topic's message."""
        if previous_message := self._retained.pop(message.topic, None):
            self._retained_bytes -= estimate_memory_bytes(previous_message)
        if message.payload and self._retained_bytes < MAX_RETAINED_BYTES:
            self._retained[message.topic] = message
            self._retained_bytes += estimate_memory_bytes(message)
