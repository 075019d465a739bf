"""The interface of every policy, learned or scripted. The first axis of each array is the agent."""

from dataclasses import dataclass, replace
from typing import Protocol

from firmware_bridge.arrays import BoolArray, Float32Array, IntArray
from hil.link.codec import TokenFormat
from hil.onboard.action_types import ActionType, is_3d_action
from hil.onboard.inbox_view import Heard
from hil.tasks.spec import Briefing


@dataclass(frozen=True)
class Terms:
    """The message format, timing and action type, which must be equal on every vehicle of a swarm.

    Args:
        token: The fields of a token.
        decision_s: Seconds between two decisions. Each decision calls `speak` and then `act`.
        max_age_s: A received token older than this many seconds is masked in the inbox.
        action: What `act` returns: `goal`, `goal_3d`, `velocity` or `velocity_3d`. See `ActionType`.
        speak_sees_inbox: Whether `speak` has a second parameter: the inbox before this decision's exchange.
        report_field: The index of the first of three fields that a ground station reads. It is not 0 if the token
            reports a target, and the next two are that target's north and east: codes of `Script.place_scale`, or
            map units in float fields.
    """

    token: TokenFormat
    decision_s: float = 1.0
    max_age_s: float = 6.0
    action: ActionType = "goal"
    speak_sees_inbox: bool = False
    report_field: int | None = None

    def adapt_briefing(self, briefing: Briefing) -> Briefing:
        """Return the briefing of a run under these terms."""
        return replace(briefing, controls_height=is_3d_action(self.action))


class Policy(Protocol):
    """Maps observations and received tokens to outgoing tokens and goals.

    Each row is a separate agent, and must not depend on another row. `fast` passes the agents of many episodes at
    once, and the other backends pass one.

    Two optional attributes are recorded after each decision: `speaking_weight`, the transmit probability,
    [agent], and `attention`, the weight given to each received token, [agent, neighbour].
    """

    @property
    def terms(self) -> Terms:
        """The token format and timing of this policy."""

    def begin(self, vehicles: IntArray) -> None:
        """Initialise the per-episode state. Called before the first decision.

        Args:
            vehicles: The zero-based vehicle index of each row, [agent].
        """

    def speak(self, observations: Float32Array) -> tuple[BoolArray, Float32Array]:
        """Compute the outgoing tokens. Called at every decision, before `act`.

        With `Terms.speak_sees_inbox` it has a second parameter, a `Heard`.

        Args:
            observations: [agent, `Task.observation_size`], starting with the columns of `Common`. An action
                that controls height appends the height above ground in m and the climb rate in m/s.

        Returns:
            Whether each agent transmits, [agent], and its token, [agent, field]. A field of N bits holds a whole
            number from 0 to 2**N - 1, and a field of 32 bits holds a float.
        """

    def act(self, observations: Float32Array, heard: Heard) -> Float32Array:
        """Compute the actions that the vehicles follow until the next decision.

        Args:
            observations: The same array that `speak` received.
            heard: The newest token from each other vehicle.

        Returns:
            One action of the type `Terms.action` for each agent. By default, north and east of a goal in map units,
            [agent, 2].
        """
