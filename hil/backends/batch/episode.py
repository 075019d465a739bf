"""The `EpisodeRunner` of `fast`: one recorded episode."""

import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hil.backends.batch.simulator import BatchSimulator
from hil.backends.phases import Phase
from hil.config.run_config import RunConfig
from hil.recording.outcome import Outcome
from hil.recording.recorder import FLUSH_TICKS, Recorder

if TYPE_CHECKING:
    from hil.backends.base import Backend, RunOptions

_PROGRESS_TICKS = 100


def run_episode(
    backend: Backend, run_config: RunConfig, options: RunOptions, recorder: Recorder, directory: Path
) -> Outcome:
    briefing = run_config.briefing
    seeds = np.array([run_config.scenario.seed])
    BatchSimulator(briefing, run_config.policy.create_policy(briefing), seeds).step()  # Compile outside the timing.
    simulator = BatchSimulator(briefing, run_config.policy.create_policy(briefing), seeds, recorder=recorder)
    recorder.flush_ticks = 10 * FLUSH_TICKS  # A simulated second takes milliseconds here.

    start_time = time.monotonic()
    for tick in range(simulator.timeline.ticks):
        simulator.step()
        if options.progress and tick % _PROGRESS_TICKS == 0:
            options.progress(simulator.monitor.get_status())
    measures = {name: float(values[0]) for name, values in simulator.run_episodes().items()}
    return replace(
        simulator.monitor.build_outcome(measures),
        firmware="none (response model)",
        broker="none (channel model)",
        rejected=simulator.transport.rejected,
        phases_not_flown=[Phase.TAKE_OFF] if simulator.flies_landing else [Phase.TAKE_OFF, Phase.RETURN, Phase.LAND],
        wall_seconds=time.monotonic() - start_time,
        clock_skew_s=0.0,
    )
