"""The delivery outcome of each token: decided by the run's proxy, or matched from the agent logs on real radios."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from firmware_bridge import TICK_S
from firmware_bridge.arrays import FloatArray, RecordArray
from hil.backends.lockstep.network import Network
from hil.backends.monitor import LinkStatistics
from hil.backends.realtime.agent_log import Arrival, TickRecord
from hil.link.channel.model import TICK
from hil.link.channel.records import DELIVERY, DELIVERY_STATUS_NAMES, SECOND, DeliveryStatus
from hil.link.codec import TokenFormat
from hil.link.packet import BROADCAST
from hil.scenario.timeline import Timeline

_DELIVERY_TIMEOUT_S = 20.0
_MAX_CLOCK_ERROR_S = 1.0


class ProxyTraffic:
    """Drives the run's proxy on the wall clock, and queues its outcomes for the merge."""

    def __init__(self, network: Network, timeline: Timeline) -> None:
        self.broker_name = network.broker_name
        self.statistics: LinkStatistics = network.channel
        self.broker_down_ticks: set[int] = set()
        """The task ticks in which a scripted restart kept the broker down."""
        self._network = network
        self._timeline = timeline
        self._outcomes_by_tick: deque[tuple[int, RecordArray]] = deque()
        self._station_messages_by_tick: deque[tuple[int, tuple[int, bytes]]] = deque()
        self._is_closed = False

    async def shape_tokens(self, task_start_at: float, get_states: Callable[[], FloatArray]) -> None:
        """Until the task ends, send each token on the channel as it arrives, and release it when it is due.

        Args:
            task_start_at: The start of the task on the monotonic clock, in seconds.
            get_states: Returns the vehicles' latest states in the run's frame, shape [1, vehicle, 6].
        """
        network = self._network

        def get_task_time() -> int:
            return round((time.monotonic() - task_start_at) * SECOND)

        await asyncio.sleep(-get_task_time() / SECOND)
        while (task_tick := max(get_task_time(), 0) // TICK) < self._timeline.ticks:
            conditions = self._timeline.get_conditions(task_tick)
            if conditions.broker_is_down:
                self.broker_down_ticks.add(task_tick)
            await network.apply_conditions(conditions)
            now = max(get_task_time(), 0)  # Read again, since restarting the broker takes time.
            self._advance_channel(now, get_states())
            wake_time = (task_tick + 1) * TICK  # The conditions can change at each tick.
            if network.is_up:
                wake_time = min(wake_time, network.channel.next_event)
            await network.shaper.wait_for_activity((wake_time - get_task_time()) / SECOND)
        self.close()

    def close(self) -> None:
        """Drop the tokens that are still in flight."""
        if not self._is_closed:
            self._is_closed = True
            end_tick = self._timeline.ticks
            self._outcomes_by_tick.append((end_tick, self._network.shaper.drop_in_flight(end_tick * TICK)))

    def take_outcomes(self, task_tick: float, records: Sequence[TickRecord | None]) -> RecordArray:
        """Remove and return the outcomes up to `task_tick`. `records` is needed only on real radios."""
        outcomes = [np.empty(0, DELIVERY)]
        while self._outcomes_by_tick and self._outcomes_by_tick[0][0] <= task_tick:
            outcomes.append(self._outcomes_by_tick.popleft()[1])
        return np.concatenate(outcomes, dtype=DELIVERY)

    def take_station_messages(self, task_tick: int) -> list[tuple[int, bytes]]:
        """Remove and return the origins and payloads that reached the ground station up to `task_tick`."""
        messages = []
        while self._station_messages_by_tick and self._station_messages_by_tick[0][0] <= task_tick:
            messages.append(self._station_messages_by_tick.popleft()[1])
        return messages

    def _advance_channel(self, now: int, states: FloatArray) -> None:
        shaper = self._network.shaper
        if self._network.is_up:
            shaper.collect_ready(now)
            _, outcomes = shaper.release_tokens(now, states)
            self._station_messages_by_tick.extend((now // TICK, message) for message in shaper.pop_station_messages())
            # Record when each copy was forwarded, which is later than the channel's due time if this process was busy.
            outcomes["due"][outcomes["status"] <= DeliveryStatus.DUPLICATED] = now
        else:
            outcomes = shaper.drop_in_flight(now)
        if len(outcomes):
            self._outcomes_by_tick.append((now // TICK, outcomes))


@dataclass
class _SentToken:
    packet_id: int
    sender: int
    task_tick: int
    data: str
    pending_receivers: set[int]


class _TokenOutcome(NamedTuple):
    token: _SentToken
    receiver: int
    task_time_s: float
    status: DeliveryStatus


class RadioTraffic:
    """Matches sent to received tokens. One is delivered only if its receiver logged exactly the bytes that were sent.

    Args:
        vehicle_count: The size of the fleet.
        task_start_tick: The tick of the flight at which the task starts.
        token_format: Locates the destination in a token. An addressed token has an outcome only there.
    """

    airtime_s: FloatArray | None = None

    def __init__(self, vehicle_count: int, task_start_tick: int, token_format: TokenFormat) -> None:
        self.statistics: LinkStatistics = self
        self._token_format = token_format
        self._vehicle_count = vehicle_count
        self._task_start_s = task_start_tick * TICK_S
        self._tokens_in_flight: list[_SentToken] = []
        self._unmatched_arrivals: list[tuple[int, Arrival]] = []
        self._status_counts = np.zeros(len(DeliveryStatus), np.int64)
        self._sent_count = 0
        self._bytes_on_air = 0

    def take_outcomes(self, task_tick: float, records: Sequence[TickRecord | None]) -> RecordArray:
        """Add each vehicle's record of `task_tick`, and return the new outcomes. Infinity times out all tokens."""
        for vehicle, record in enumerate(records):
            if record:
                self._add_record(vehicle, int(task_tick), record)
        now_s = task_tick * TICK_S
        token_outcomes = [*self._match_arrivals(now_s), *self._expire_tokens(now_s)]
        outcomes = np.zeros(len(token_outcomes), DELIVERY)
        outcomes["corrupt_position"] = -1
        outcomes[["sender", "receiver", "packet_id", "sent", "due", "status"]] = [
            (token.sender, receiver, token.packet_id, token.task_tick * TICK, round(task_time_s * SECOND), status)
            for token, receiver, task_time_s, status in token_outcomes
        ]
        outcomes["due"] = np.maximum(outcomes["due"], outcomes["sent"])  # The two agents' clocks may differ.
        np.add.at(self._status_counts, outcomes["status"], 1)
        return outcomes

    def compute_metrics(self) -> dict[str, FloatArray]:
        counts = {
            "tokens_sent": self._sent_count,
            "tokens_delivered": self._status_counts[DeliveryStatus.DELIVERED],
            "tokens_dropped": self._status_counts[DeliveryStatus.LOST :].sum(),
            "bytes_on_air": self._bytes_on_air,
        }
        return {name: np.array([count], float) for name, count in counts.items()}

    def count_drops(self) -> dict[str, int]:
        return {
            DELIVERY_STATUS_NAMES[status]: int(self._status_counts[status])
            for status in (DeliveryStatus.LOST, DeliveryStatus.BLOCKED)
            if self._status_counts[status]
        }

    def _add_record(self, vehicle: int, task_tick: int, record: TickRecord) -> None:
        self._unmatched_arrivals += [(vehicle, arrival) for arrival in record.arrivals]
        for data, byte_count in record.sent:
            destination = self._token_format.read_destination(bytes.fromhex(data))
            receivers = set(range(self._vehicle_count)) - {vehicle} if destination == BROADCAST else {destination}
            self._tokens_in_flight.append(_SentToken(self._sent_count, vehicle, task_tick, data, receivers))
            self._sent_count += 1
            self._bytes_on_air += byte_count

    def _match_arrivals(self, now_s: float) -> list[_TokenOutcome]:
        """An arrival without a token is kept for _MAX_CLOCK_ERROR_S, since its sender may log it in a later tick."""
        outcomes = []
        unmatched_arrivals = []
        for receiver, arrival in self._unmatched_arrivals:
            task_time_s = arrival.at_s - self._task_start_s
            for token in self._tokens_in_flight:
                if token.data == arrival.data and receiver in token.pending_receivers:
                    token.pending_receivers.remove(receiver)
                    status = DeliveryStatus.BLOCKED if arrival.blocked else DeliveryStatus.DELIVERED
                    outcomes.append(_TokenOutcome(token, receiver, task_time_s, status))
                    break
            else:
                if now_s - task_time_s < _MAX_CLOCK_ERROR_S:
                    unmatched_arrivals.append((receiver, arrival))
        self._unmatched_arrivals = unmatched_arrivals
        return outcomes

    def _expire_tokens(self, now_s: float) -> list[_TokenOutcome]:
        outcomes = []
        for token in self._tokens_in_flight:
            sent_s = token.task_tick * TICK_S
            if now_s - sent_s > _DELIVERY_TIMEOUT_S:
                for receiver in sorted(token.pending_receivers):
                    outcomes.append(_TokenOutcome(token, receiver, sent_s, DeliveryStatus.LOST))
                token.pending_receivers.clear()
        self._tokens_in_flight = [token for token in self._tokens_in_flight if token.pending_receivers]
        return outcomes
