"""Central critics. They see every agent, are used only in training, and are never exported.

The layers' attribute names are checkpoint keys.
"""

import torch
from torch import Tensor, nn

from hil.training.networks.layers import build_mlp, zero_last_layer
from hil.training.networks.memory import ActorInput

_HIDDEN_SIZE = 64


def compute_critic_features(actor_input: ActorInput) -> Tensor:
    """Return each agent's own features and the scaled sum of its usable options' features, [agent, feature]."""
    pooled_options = (actor_input.options * (actor_input.usable[..., None] / 3)).sum(1)
    return torch.cat((actor_input.own, pooled_options), 1)


class TeamCritic(nn.Module):
    """One value for a team of any size, from every agent's features and the task's measures.

    Args:
        example: An actor input, which gives the feature sizes.
        measure_count: The number of measures that `forward` receives.
    """

    def __init__(self, example: ActorInput, measure_count: int) -> None:
        super().__init__()
        feature_count = compute_critic_features(example).shape[1]
        self.agent = nn.Sequential(build_mlp(feature_count, _HIDDEN_SIZE, _HIDDEN_SIZE // 2), nn.ReLU(inplace=True))
        self.team = zero_last_layer(build_mlp(_HIDDEN_SIZE + measure_count, _HIDDEN_SIZE, 1))

    def forward(self, features: Tensor, measures: Tensor) -> Tensor:
        """Map [..., agent, feature] and [..., measure] to the expected remaining score, [...]."""
        embeddings = self.agent(features)
        values: Tensor = self.team(torch.cat((embeddings.mean(-2), embeddings.amax(-2), 2 * measures), -1))[..., 0]
        return values


class CentralCritic(nn.Module):
    """Outputs for each agent, from its own features and the team's mean embedding. The first output is V(s)."""

    def __init__(self, feature_count: int, hidden_size: int, output_size: int) -> None:
        super().__init__()
        self.agent = nn.Sequential(nn.Linear(feature_count, hidden_size), nn.ReLU(inplace=True))
        self.own = nn.Linear(hidden_size, hidden_size)
        self.team = build_mlp(hidden_size, hidden_size, hidden_size)
        self.last = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(hidden_size, output_size))

    def forward(self, features: Tensor) -> Tensor:
        """Map [..., agent, feature] to [..., agent, output]."""
        embeddings = self.agent(features)
        outputs: Tensor = self.last(self.own(embeddings) + self.team(embeddings.mean(-2, keepdim=True)))
        return outputs
