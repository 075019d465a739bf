"""Action heads. A head's `forward` returns the parameters of its action distribution."""

import math

import torch
from torch import Tensor, nn

from hil.policy.transmit_logits import MASKED
from hil.training.networks.layers import build_mlp, compute_length, score_usable
from hil.training.networks.memory import ActorInput

STEP_HM = 0.1
"""The unit of a continuous action, in hectometres."""
_MAX_STEP_LENGTH = 3  # In STEP_HM.
_GOAL_TOLERANCE_HM = 0.06
_MESSAGE_FEATURES = 4  # Features that an option gets from the tokens that refer to it.
_LABEL_SMOOTHING = 0.003  # Keeps every usable option's probability above zero, so that PPO can explore it.


def sample_gumbel_noise(template: Tensor) -> Tensor:
    return -(-torch.rand_like(template).clamp(min=1e-12).log()).log()


def sample_categorical(logits: Tensor) -> Tensor:
    return (logits + sample_gumbel_noise(logits)).argmax(-1)


def evaluate_categorical(logits: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
    """Return the log-probability of `choices`, [...], and the entropy, [...], under `logits`, [..., choice]."""
    log_probs = logits.movedim(-1, 0).log_softmax(0)  # Several times faster than along a short last axis.
    return log_probs.gather(0, choices[None])[0], -(log_probs.exp() * log_probs).sum(0)


class PointerHead(nn.Module):
    """A categorical distribution over goal options: the task's candidates, followed by the known targets."""

    is_discrete = True

    def __init__(self, example: ActorInput, hidden_size: int, candidate_count: int) -> None:
        super().__init__()
        self._candidate_count = candidate_count
        self.option = nn.Linear(example.options.shape[2] + _MESSAGE_FEATURES, hidden_size)
        self.context = nn.Linear(hidden_size, hidden_size)
        self.message_projection = nn.Linear(hidden_size, _MESSAGE_FEATURES)
        self.score = nn.Sequential(nn.ReLU(inplace=True), build_mlp(hidden_size, hidden_size, 1))

    def forward(self, own: Tensor, peers: Tensor, actor_input: ActorInput) -> Tensor:
        options = torch.cat((actor_input.options, actor_input.about @ self.message_projection(peers)), -1)
        return 2 * score_usable(self.score, self.option, options, self.context(own), actor_input.usable)

    def select_greedy_action(self, logits: Tensor) -> Tensor:
        return logits.argmax(1)

    def sample_action(self, logits: Tensor) -> Tensor:
        return sample_categorical(logits)

    def evaluate_actions(self, logits: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        return evaluate_categorical(logits, actions)

    def compute_labels(self, goals: Tensor, unit_hm: Tensor, actor_input: ActorInput) -> Tensor:
        """Return a mask, [agent, option], of the options at the expert's goal, or of all usable candidates if none
        is.

        Args:
            goals: The expert's goals in map units, [agent, 2].
            unit_hm: Hectometres per map unit, [agent, 1].
            actor_input: Holds the options' positions.
        """
        distances_hm = (
            compute_length(*(actor_input.places - goals[:, None]).unbind(-1)) * unit_hm + 1e3 * ~actor_input.usable
        )
        matches = distances_hm <= (distances_hm.amin(1, keepdim=True) + _GOAL_TOLERANCE_HM / 3).clamp(
            max=_GOAL_TOLERANCE_HM
        )
        usable_candidates = actor_input.usable & (
            torch.arange(matches.shape[1], device=matches.device) < self._candidate_count
        )
        return torch.where(matches.any(1, keepdim=True), matches, usable_candidates)

    def get_expert_action(self, logits: Tensor, labels: Tensor) -> Tensor:
        return (logits + MASKED * ~labels).argmax(1)

    def compute_imitation_loss(self, logits: Tensor, labels: Tensor, positive_class_weight: float = 1) -> Tensor:
        """Return each agent's cross-entropy. `positive_class_weight` weights the labels that select a target."""
        weights = torch.where(labels[:, : self._candidate_count].any(1), 1, positive_class_weight)
        log_probs = logits.log_softmax(1)
        usable = logits > MASKED / 2
        label_log_prob = (log_probs + MASKED * ~labels).logsumexp(1)
        smoothing = _LABEL_SMOOTHING * (log_probs * usable).sum(1) / usable.sum(1).clamp(min=1)
        return -weights * label_log_prob - smoothing


class GaussianHead(nn.Module):
    """A Gaussian over the displacement to the goal, in `STEP_HM`, with one learned log-std for north and one for
    east.
    """

    is_discrete = False

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.step = nn.Sequential(nn.ReLU(), build_mlp(hidden_size, hidden_size, 2))
        self.log_std = nn.Parameter(torch.full((2,), math.log(0.12)))

    def forward(self, own: Tensor, peers: Tensor, actor_input: ActorInput) -> Tensor:
        means: Tensor = self.step(own)
        return means

    def select_greedy_action(self, means: Tensor) -> Tensor:
        return means

    def sample_action(self, means: Tensor) -> Tensor:
        return means + self.log_std.exp() * torch.randn_like(means)

    def evaluate_actions(self, means: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        log_probs = -0.5 * ((actions - means) / self.log_std.exp()).square() - self.log_std - math.log(2 * math.pi) / 2
        entropy = (self.log_std + math.log(2 * math.pi * math.e) / 2).sum()
        return log_probs.sum(1), entropy.expand(len(means))

    def compute_labels(self, goals: Tensor, unit_hm: Tensor, actor_input: ActorInput) -> Tensor:
        """Return the displacement to the expert's goal, clipped to the length beyond which the speed saturates."""
        steps = (goals - actor_input.places[:, 0]) * unit_hm / STEP_HM
        return steps / (compute_length(steps[:, :1], steps[:, 1:]) / _MAX_STEP_LENGTH).clamp(min=1)

    def get_expert_action(self, means: Tensor, labels: Tensor) -> Tensor:
        return labels

    def compute_imitation_loss(self, means: Tensor, labels: Tensor, positive_class_weight: float = 1) -> Tensor:
        return nn.functional.smooth_l1_loss(means, labels, reduction="none", beta=0.1).sum(1)
