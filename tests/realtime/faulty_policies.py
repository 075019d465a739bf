"""Policies that misbehave. Agents load them as plugins."""

import asyncio
import os
import time
from pathlib import Path

import numpy as np

from hil.link.codec import TokenFormat
from hil.policy.interface import Terms
from hil.policy.scripted.parts import Script
from hil.tasks.spec import Common


class Faulty(Script):
    """Flies north, until a file in the working directory names a fault."""

    terms = Terms(TokenFormat(()), decision_s=0.1)

    def act(self, observations, inbox):
        vehicle_id = self.vehicles[0] + 1
        pid_path = Path(f"pid-{vehicle_id}")
        if not pid_path.exists():
            pid_path.write_text(str(os.getpid()))
        for trigger_path in Path().glob(f"*.{vehicle_id}"):
            trigger_path.unlink()
            if trigger_path.stem == "raise":
                raise ZeroDivisionError("on purpose")
            if trigger_path.stem == "hang":
                time.sleep(2.5)
            else:
                asyncio.get_running_loop().call_soon(time.sleep, 2.5)
        return np.float32([[1, observations[0, Common.EAST]]])


class Stacked(Script):
    """Every vehicle flies to the same horizontal position."""

    terms = Terms(TokenFormat(()))

    def act(self, observations, inbox):
        return np.float32([[-0.5, 0]])


class Flooding(Stacked):
    """Sends a token in every tick."""

    terms = Terms(TokenFormat((8,)), decision_s=0.1)

    def speak(self, observations):
        return np.ones(len(observations), bool), np.zeros((len(observations), 1), np.float32)


class Hostile(Script):
    """Outputs NaN, then a huge goal, then a goal beyond the fence, then the same goal as every teammate."""

    terms = Terms(TokenFormat((8,)))

    def speak(self, observations):
        return np.ones(len(observations), bool), np.zeros((len(observations), 1), np.float32)

    def act(self, observations, inbox):
        elapsed_s = (1 - observations[0, Common.TIME_LEFT]) * self.briefing.scenario.duration_s
        goal = np.nan if elapsed_s < 0.5 else 1e30 if elapsed_s < 1.5 else -1e6 if elapsed_s < 12 else -1
        return np.float32([[goal, 0]])
