"""The programs of a run, each with its broker: their start, their faults, and the testbed's own topics."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from firmware_bridge import TICK_S
from hil.backends.external.mqtt_session import MqttSession
from hil.backends.external.network import AgentNetwork
from hil.backends.external.program import AgentProgram
from hil.backends.external.vehicle_broker import VehicleBroker
from hil.link.proxy.packets import Message
from hil.scenario import agent_protocol
from hil.scenario.agent_protocol import AgentBriefing, Drop, Finding
from hil.scenario.schema import Scenario
from hil.scenario.timeline import Conditions, get_tick_span

ANSWER_TIMEOUT_S = 30.0
_EXIT_POLL_S = 0.05


@dataclass
class Member:
    """One vehicle's program."""

    index: int
    program: AgentProgram
    broker: VehicleBroker
    tick_session: MqttSession | None = None
    """The connection on which the program joined the lockstep."""
    answered_tick: int = -1
    stopped_ticks: int = 0
    has_timed_out: bool = False

    @property
    def has_joined(self) -> bool:
        return self.tick_session is not None and not self.tick_session.is_closed

    @property
    def is_active(self) -> bool:
        return self.program.is_running and not self.program.is_stopped

    @property
    def has_crashed(self) -> bool:
        return self.has_timed_out or self.program.has_crashed


class Team:
    def __init__(self, scenario: Scenario, on_claim: Callable[[int, Finding | Drop], None]) -> None:
        """`on_claim` is given the vehicle's index, and each finding or drop that its program reports."""
        self.members: list[Member] = []
        self.rejected_count = 0
        """The messages on the testbed's topics that were not valid."""
        self._brokers = [
            VehicleBroker(functools.partial(self._handle_publish, index)) for index in range(scenario.vehicles)
        ]
        self.network = AgentNetwork(scenario, self._brokers)
        self._scenario = scenario
        self._crash_events = [event for event in scenario.events if event.fault == "agent_crash"]
        self._on_claim = on_claim
        self._first_rejection = ""
        self._answer_event = asyncio.Event()

    async def start_programs(
        self,
        briefings: Sequence[AgentBriefing],
        mavlink_urls: Sequence[str],
        scratch_directory: Path,
        log_directory: Path,
    ) -> None:
        """The briefings go to `scratch_directory`, since the run directory holds the seed and the events."""
        scenario = self._scenario
        assert scenario.agent and scenario.agent_directory
        for index, (broker, briefing) in enumerate(zip(self._brokers, briefings, strict=True)):
            await broker.start_server()
            briefing_path = scratch_directory / f"briefing-{index + 1}.json"
            briefing_path.write_text(briefing.model_dump_json(), encoding="utf-8")
            variables = {
                "HIL_VEHICLE_ID": str(index + 1),
                "HIL_MAVLINK_URL": mavlink_urls[index],
                "HIL_MQTT_URL": broker.url,
                "HIL_BRIEFING": str(briefing_path),
            }
            log_path = log_directory / f"agent-{index + 1}.log"
            program = AgentProgram(scenario.agent, Path(scenario.agent_directory), variables, log_path)
            self.members.append(Member(index, program, broker))

    def apply_faults(self, task_tick: int, conditions: Conditions) -> None:
        """Call once for each tick."""
        fault_state = conditions.fault_state
        for event in self._crash_events:
            if event.vehicle and task_tick == get_tick_span(event).start:
                self._kill_member(self.members[event.vehicle - 1])
        for member in self.members:
            member.program.set_stopped(bool(fault_state.hung[member.index]))
            member.stopped_ticks = member.stopped_ticks + 1 if member.program.is_stopped else 0
            if member.stopped_ticks:
                member.broker.expire_clients(member.stopped_ticks * TICK_S)
            elif fault_state.babbling[member.index]:
                self.network.send_babble(member.index)
            if member.broker.is_up == conditions.broker_is_down:
                member.broker.set_up(not conditions.broker_is_down)
        if conditions.broker_is_down:
            self.network.drop_in_flight()

    def send_sensors(self, member: Member, payload: bytes) -> None:
        member.broker.deliver_message(Message(f"{agent_protocol.SENSORS_TOPIC}{member.index + 1}", payload))

    async def wait_for_answers(self, tick: int) -> None:
        """Wait until each program that has joined the lockstep answers `tick`. One that times out is killed."""
        deadline_s = time.monotonic() + ANSWER_TIMEOUT_S
        for member in self.members:
            while member.answered_tick != tick and member.has_joined and member.is_active:
                if time.monotonic() > deadline_s:
                    member.has_timed_out = True
                    self._kill_member(member)
                    break
                self._answer_event.clear()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_EXIT_POLL_S):
                        await self._answer_event.wait()

    def list_notes(self) -> list[str]:
        """Call after `close`, when the logs are complete."""
        notes = []
        for member in self.members:
            prefix = f"vehicle {member.index + 1}: its program"
            if member.has_crashed:
                timeout = f"did not answer a tick within {ANSWER_TIMEOUT_S:g} s"
                cause = timeout if member.has_timed_out else member.program.describe_exit()
                notes.append(f"{prefix} {cause}. Its last output: {member.program.read_log_tail()}")
            if member.broker.client_error:
                notes.append(f"{prefix} lost an MQTT connection for a protocol error: {member.broker.client_error}")
        if self.rejected_count:
            notes.append(f"{self.rejected_count:,} messages were rejected. The first: {self._first_rejection}")
        return notes

    def close(self) -> None:
        """The programs end first, so that their logs do not end with a lost connection."""
        self.network.set_clock(None)
        for member in self.members:
            member.program.terminate()
        for member in self.members:
            member.program.wait_for_exit()
        for broker in self._brokers:
            broker.close()

    def _kill_member(self, member: Member) -> None:
        member.program.kill()
        member.broker.disconnect_clients(publishes_wills=True)  # Now, so that the wills' tick does not vary.

    def pop_reports(self) -> list[tuple[int, Finding]]:
        """Remove and return the reports that have reached the ground station, each with its sender's index."""
        reports = []
        for index, message in self.network.pop_station_messages():
            try:
                reports.append((index, Finding.model_validate_json(message.payload)))
            except ValidationError as error:
                self._reject_message(index, message, _describe_error(error))
        return reports

    def _handle_publish(self, index: int, session: MqttSession, message: Message) -> None:
        if not message.topic.startswith(agent_protocol.RESERVED_TOPICS):
            self.network.send_message(index, message)
            return
        prefix = message.topic.removesuffix(str(index + 1))
        try:
            if prefix == agent_protocol.TICK_TOPIC:
                self.members[index].answered_tick = int(message.payload)
                self.members[index].tick_session = session
                self._answer_event.set()
            elif prefix in (agent_protocol.FINDINGS_TOPIC, agent_protocol.DROPS_TOPIC):
                self.network.log_message(index, message)
                model = Finding if prefix == agent_protocol.FINDINGS_TOPIC else Drop
                self._on_claim(index, model.model_validate_json(message.payload))
            else:
                self._reject_message(index, message, "the topic is reserved, and is not one that this vehicle writes")
        except ValidationError as error:
            self._reject_message(index, message, _describe_error(error))
        except ValueError:
            self._reject_message(index, message, "the payload should be a tick in decimal")

    def _reject_message(self, index: int, message: Message, reason: str) -> None:
        self.rejected_count += 1
        self._first_rejection = self._first_rejection or f"vehicle {index + 1}, {message.topic[:100]}: {reason}"


def _describe_error(error: ValidationError) -> str:
    first_error = error.errors()[0]
    return ": ".join(map(str, (*first_error["loc"], first_error["msg"])))
