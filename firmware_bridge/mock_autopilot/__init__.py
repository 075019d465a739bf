"""A mock autopilot behind real MAVLink.

It is not PX4, but follows PX4's rules for arming, modes, setpoints and offboard loss. Its position estimate is the
ground truth plus any injected GPS drift.
"""

from firmware_bridge.mock_autopilot.autopilot import MockAutopilot

__all__ = ["MockAutopilot"]
