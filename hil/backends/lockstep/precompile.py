"""Compiles kernels before a flight, so that no compilation counts towards its speed or its timeouts."""

from typing import cast

import numpy as np

from hil.backends.battery_monitor import BatteryMonitor
from hil.backends.clearance_monitor import ClearanceMonitor
from hil.config.run_config import RunConfig
from hil.link.channel.factory import create_channel
from hil.link.packet import create_packets
from hil.scenario.timeline import Timeline
from hil.tasks.evaluator import Evaluator
from hil.tasks.spec import ReportedWorld


def compile_evaluator(run_config: RunConfig) -> None:
    """Call the kernels of the evaluator, the monitors and the channel once, on objects that are then discarded."""
    seeds = np.zeros(1, np.int64)
    evaluator = Evaluator(run_config.briefing, seeds)
    truth = np.zeros((1, run_config.scenario.vehicles, 6))
    BatteryMonitor(Timeline(run_config.scenario), run_config.briefing.terrain, seeds).update_batteries(0, truth)
    fault_state = Timeline(run_config.scenario).get_conditions(-1).fault_state
    ClearanceMonitor(run_config.briefing, 1).update_clearances(truth, np.zeros(truth.shape[:2], bool), fault_state)
    evaluator.update_proximity(truth)
    evaluator.world.sense(0, truth)
    if run_config.has_station:
        cast(ReportedWorld, evaluator.world).receive_reports(0, seeds, seeds, np.zeros((1, 2)))
    channel = create_channel(run_config.scenario, 0, terrain=run_config.briefing.terrain)
    channel.send_packets(create_packets(0, [0], 1), 0)
    channel.advance_to(0, truth)
    channel.send_packets(create_packets(1, [0], 1), 0)
    channel.drop_in_flight(0)
