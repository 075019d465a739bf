"""Times complete decisions of a temporary AgentCore, which also compiles every kernel that the flight uses."""

import statistics
import time

import numpy as np

from firmware_bridge.realtime.priority import use_realtime_priority
from hil.backends.realtime.agent_service.virtual_sensors import VirtualSensors
from hil.config.run_config import RunConfig
from hil.onboard.agent_core import AgentCore
from hil.scenario.timeline import Timeline

_DECISION_COUNT = 30


def time_decisions(run_config: RunConfig, vehicle: int, deadline_s: float) -> float:
    """Return the median duration of a decision in seconds, excluding the first, which compiles."""
    briefing = run_config.briefing
    durations_s = list[float]()
    core = AgentCore(briefing, run_config.policy.create_policy(briefing), np.array([vehicle]))
    virtual_sensors = VirtualSensors(briefing, vehicle, 1)
    no_indices = np.zeros(0, np.int64)
    state = np.array([[*core.home_positions[0], core.compute_hover_heights()[0], 0, 0, 0]])
    core.inbox.store_messages(no_indices, no_indices, no_indices, core.tokens[:0])
    virtual_sensors.draw_babble_noise(0, len(run_config.policy.terms.token.bits))
    fault_state = Timeline(briefing.scenario).get_conditions(-1).fault_state[:1]

    def time_decision() -> float:
        started_at = time.monotonic()
        proximity_tracks = virtual_sensors.compute_proximity_tracks(0, state[0], False)
        core.update_observations(0, state, virtual_sensors.read_task_sensors(0), proximity_tracks, np.full(1, np.inf))
        core.compute_messages(fault_state)
        core.compute_goals()
        core.compute_setpoints(state, proximity_tracks)
        return time.monotonic() - started_at

    time_decision()
    with use_realtime_priority():  # As in flight.
        while len(durations_s) < _DECISION_COUNT and sum(durations_s) < _DECISION_COUNT * deadline_s:
            durations_s.append(time_decision())
    core.compile_landing(state, virtual_sensors.compute_proximity_tracks(0, state[0], False))
    return statistics.median(durations_s)
