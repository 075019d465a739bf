"""The transmit trigger: whether an agent sends a message, and which candidate."""

import torch
from torch import Tensor, nn

from hil.policy.transmit_logits import IDLE_LOGIT, MASKED
from hil.training.networks.layers import build_mlp, score_usable, zero_last_layer
from hil.training.networks.memory import MessageCandidates
from hil.training.recipe import Stage

MIN_THRESHOLD = IDLE_LOGIT - 1
MAX_THRESHOLD = 12.0
_LOGIT_SCALE = 2.0


class Trigger(nn.Module):
    """An agent transmits when its largest transmit logit exceeds `threshold`, which is calibrated to the byte
    budget.
    """

    threshold: Tensor

    def __init__(self, stage: Stage, example: MessageCandidates) -> None:
        super().__init__()
        self.kind = stage.trigger
        fixed_thresholds = {"always": MASKED / 2, "never": -MASKED}
        self.register_buffer("threshold", torch.tensor(fixed_thresholds.get(stage.trigger, 1.0)))
        if self.kind == "learned":
            self.subject = nn.Linear(example.features.shape[2], 24)
            self.own = nn.Linear(example.own.shape[1], 24)
            self.correction = nn.Sequential(nn.ReLU(inplace=True), zero_last_layer(build_mlp(24, 24, 1)))

    def forward(self, candidates: MessageCandidates) -> Tensor:
        """Return logits, [agent, candidate + 1], with no transmission last. `learned` is initialised to equal
        `event`.
        """
        logits = candidates.urges
        if self.kind == "interval":
            logits = logits - logits.amax(1, keepdim=True) + candidates.quiet_s.log()
        if self.kind == "learned":
            context = self.own(candidates.own)
            usable = logits > MASKED
            logits = logits + score_usable(self.correction, self.subject, candidates.features, context, usable)
        return _LOGIT_SCALE * torch.cat((logits, self.threshold.expand_as(candidates.quiet_s)), 1)
