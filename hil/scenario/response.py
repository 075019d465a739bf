"""The schema of a vehicle's velocity response, which `hil airframe fit` measures."""

from typing import Literal

import numpy as np
from pydantic import Field

from firmware_bridge.arrays import FloatArray
from firmware_bridge.flight_limits import Braking
from hil.scenario.strict import Number, Strict


class AxisResponse(Strict):
    """A PI loop on the velocity error, whose acceleration command is limited and then lags."""

    proportional_per_s: Number = Field(gt=0, le=20)
    integral_per_s2: Number = Field(ge=0, le=20)
    lag_s: Number = Field(gt=0, le=5)
    limit_mps2: Number = Field(gt=0, le=100)
    drag_per_s: Number = Field(ge=0, le=5)
    """Linear drag, in addition to the airframe's quadratic drag."""


class Response(Strict):
    source: Literal["sitl", "ulog", "derived"]
    """Fitted to a simulated flight, fitted to a ULog, or derived from the airframe's numbers with no flight."""
    firmware: str | None = Field(default=None, max_length=200)
    """The PX4 that flew the fitted flight."""
    vehicle_sha256: str = Field(pattern="^[0-9a-f]{64}$")
    """Identifies the airframe and the controller tuning to which this response belongs."""
    horizontal: AxisResponse
    vertical: AxisResponse
    braking_mps2: Number = Field(gt=0, le=Braking().deceleration_mps2)
    """The deceleration that the controller and the safety filter rely on."""
    reaction_s: Number = Field(ge=Braking().reaction_s, le=60)
    """The delay that they allow before that deceleration starts."""
    rms_error_mps: Number | None = Field(default=None, ge=0)
    """The velocity error on the last quarter of the flight, which is left out of the fit."""

    @property
    def origin(self) -> str:
        return f"{self.source}: {self.firmware}" if self.firmware else self.source

    @property
    def gains(self) -> FloatArray:
        """The gains of `step_response_model`, shape [2, 5]."""
        return np.array([list(axis.model_dump().values()) for axis in (self.horizontal, self.vertical)])
