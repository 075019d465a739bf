"""A flight's broker and proxy, and the events that act on them."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

import aiomqtt
import numpy as np

from firmware_bridge.arrays import FloatArray, IntArray, RecordArray
from firmware_bridge.process_group import ProcessGroup
from hil.errors import BrokerUnreachableError, InvalidRunError
from hil.link.address import BrokerAddress
from hil.link.broker import LocalBroker
from hil.link.channel.factory import create_channel
from hil.link.channel.model import TICK
from hil.link.proxy.lockstep import LockstepShaper
from hil.link.proxy.session import start_server
from hil.link.topics import Topics
from hil.link.transports.mqtt import MqttSettings
from hil.scenario.schema import Scenario
from hil.scenario.timeline import Conditions


class Network:
    """At each tick of the task: `apply_conditions`; when agents may speak `collect_tokens`; `release_tokens`."""

    def __init__(self, scenario: Scenario, broker: LocalBroker | BrokerAddress) -> None:
        self._topics = Topics()
        self._local = broker if isinstance(broker, LocalBroker) else None
        self._address = broker.address if isinstance(broker, LocalBroker) else broker
        self.broker_name = self._local.name if self._local else str(broker)
        self.channel = create_channel(scenario, scenario.seed)
        self.shaper = LockstepShaper(self.channel, self._topics)
        self.is_up = True
        self.mqtt: MqttSettings

    @classmethod
    @contextlib.asynccontextmanager
    async def open(
        cls, scenario: Scenario, external: BrokerAddress | None, processes: ProcessGroup, log_directory: Path
    ) -> AsyncIterator[Network]:
        if external and any(event.fault == "broker_restart" for event in scenario.events):
            raise InvalidRunError("a broker_restart event needs the run's own broker. Leave out `broker=`")
        async with contextlib.AsyncExitStack() as stack:
            broker = external or stack.enter_context(
                contextlib.closing(LocalBroker(processes, log_directory / "broker.log"))
            )
            network = cls(scenario, broker)
            if network._local:
                await network._local.start()
            server = await start_server("127.0.0.1", 0, network._address, network.shaper)
            stack.callback(network.shaper.disconnect_clients)
            stack.callback(server.close)
            network.mqtt = MqttSettings(server.sockets[0].getsockname()[1], network._topics, network._address.login)
            await network._check_broker()
            yield network

    async def apply_conditions(self, conditions: Conditions) -> None:
        self.channel.set_profile(conditions.link)
        was_up = self.is_up
        self.is_up = not conditions.broker_is_down
        if self._local and was_up and not self.is_up:
            self._local.kill()
            await self.shaper.wait_until_disconnected()
        elif self._local and self.is_up and not was_up:
            await self._local.start()
            await self.shaper.wait_until_subscribed()

    async def collect_tokens(self, sent_count: int, tick: int) -> None:
        if self.is_up:
            await self.shaper.collect_tokens(sent_count, tick * TICK)

    def release_tokens(self, tick: int, truth: FloatArray) -> tuple[IntArray, RecordArray]:
        if self.is_up:
            return self.shaper.release_tokens(tick * TICK, truth)
        return np.zeros(self.channel.nodes, np.int64), self.shaper.drop_in_flight(tick * TICK)

    async def _check_broker(self) -> None:
        """Connect once before any autopilot starts, so that a wrong address or password fails at once."""
        try:
            async with self.mqtt.create_client(0):
                pass
        except aiomqtt.MqttError as error:
            reason = self.shaper.broker_error or "it did not answer"
            if isinstance(error, aiomqtt.MqttCodeError) and "unavailable" not in str(error):
                reason = str(error)  # The broker's own refusal, and not the proxy's.
            raise BrokerUnreachableError(f"cannot use the broker at {self._address}: {reason}") from None
