"""An agent's copy of the latest commands from the ground station."""

import time
from dataclasses import dataclass, field

from hil.backends.realtime.messages import PeerState, SessionStep, SyncRequest


@dataclass
class GroundCommandState:
    allowed_step: SessionStep = SessionStep.QUICK_CHECKS
    start_at_s: float | None = None
    recall: bool = False
    teammates: list[PeerState] = field(default_factory=list)
    last_received_at: float = field(default_factory=time.monotonic)

    @property
    def silence_s(self) -> float:
        return time.monotonic() - self.last_received_at

    def apply_sync(self, request: SyncRequest) -> None:
        """Apply `request` monotonically: the step never decreases, and a recall and the first start time are final."""
        self.allowed_step = max(self.allowed_step, request.allowed_step)
        self.recall = self.recall or request.recall
        self.start_at_s = self.start_at_s or request.start_at_s
        self.teammates = request.teammates
        self.last_received_at = time.monotonic()
