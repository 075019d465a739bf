"""MAAC (Iqbal and Sha, ICML 2019), with a second level of attention over the parts of an observation.

It is a soft actor-critic. All the attention is in the critic, so the policy sends nothing in flight.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from hil.envs.games.game import Spaces
from hil.errors import InputError
from hil.policy.transmit_logits import MASKED
from hil.training.algorithms.off_policy import OffPolicyTrainer
from hil.training.algorithms.settings import Maac
from hil.training.batches import Batch
from hil.training.distributed import DistributedContext
from hil.training.networks.heads import sample_categorical
from hil.training.networks.layers import build_deep_mlp, build_mlp, gather_values
from hil.training.recipe import Recipe
from hil.training.vector_envs.factory import EnvFactory

_HEAD_COUNT = 4


class SliceAttention(nn.Module):
    """Attention over the slices of an observation. Each has its own encoder, and is scored from its value alone."""

    def __init__(self, slices: list[int], hidden_size: int) -> None:
        super().__init__()
        self._slices = slices
        self.values = nn.ModuleList(nn.Linear(size, hidden_size) for size in slices)
        self.score = build_mlp(hidden_size, hidden_size // 4, 1)

    def forward(self, features: Tensor) -> Tensor:
        parts = torch.split(features, self._slices, -1)
        values = torch.stack([network(part) for network, part in zip(self.values, parts, strict=True)]).relu_()
        return (torch.softmax(self.score(values), 0) * len(values) * values).sum(0)


class AttentionCritic(nn.Module):
    """Estimates the Q-value of each action of each agent, given the other agents' actions."""

    def __init__(self, spaces: Spaces, settings: Maac) -> None:
        super().__init__()
        hidden_size = settings.hidden_size
        self._uses_attention = settings.attention != "none"
        slices = list(settings.slices or spaces.slices)
        remainder = spaces.features - sum(slices)
        if remainder < 0:
            raise InputError(f"maac.slices: add up to {sum(slices)}, and there are only {spaces.features} features")
        dense = nn.Sequential(nn.Linear(spaces.features, hidden_size), nn.ReLU(inplace=True))
        if remainder:
            slices.append(remainder)
        self.encoder = SliceAttention(slices, hidden_size) if settings.attention == "two-level" else dense
        self.observation_projection = nn.Linear(hidden_size, hidden_size)
        self.action = nn.Embedding(spaces.actions, hidden_size)
        nn.init.normal_(self.action.weight, std=0.2)
        self.query = nn.Linear(hidden_size, hidden_size // 2, bias=False)
        self.key = nn.Linear(hidden_size, hidden_size // 2, bias=False)
        self.value = nn.Linear(hidden_size, hidden_size)
        self.per_action_q_network = build_deep_mlp(2 * hidden_size, hidden_size, spaces.actions)

    def forward(self, encodings: Tensor, actions: Tensor) -> Tensor:
        """Return Q-values, [sample, agent, action]. Without attention, the other agents have equal weights.

        Args:
            encodings: The output of `encoder`, [sample, agent, hidden_size].
            actions: The joint action, [sample, agent].
        """
        agent_count = encodings.shape[1]
        embeddings = (self.observation_projection(encodings) + self.action(actions)).relu_()
        values = functional.leaky_relu(self.value(embeddings))
        if self._uses_attention:
            queries, keys, values = (
                torch.unflatten(projection, -1, (_HEAD_COUNT, -1)).transpose(1, 2)
                for projection in (self.query(encodings), self.key(embeddings), values)
            )
            scores = queries @ keys.mT / math.sqrt(keys.shape[-1]) + MASKED * torch.eye(
                agent_count, device=encodings.device
            )
            # A softmax along the first axis is faster than along a short last axis.
            weights = scores.permute(3, 0, 1, 2).contiguous().softmax(0).permute(1, 2, 3, 0)
            peer_context = (weights @ values).transpose(1, 2).flatten(2) * (agent_count > 1)
        else:
            peer_context = (values.sum(1, keepdim=True) - values) / max(agent_count - 1, 1)
        q_values: Tensor = self.per_action_q_network(torch.cat((encodings, peer_context), -1))
        return q_values


class MaacTrainer(OffPolicyTrainer):
    def __init__(self, recipe: Recipe, env_factory: EnvFactory, distributed_context: DistributedContext) -> None:
        settings = recipe.maac
        super().__init__(recipe, settings, env_factory, distributed_context)
        self._settings = settings
        self.critic = AttentionCritic(self.spaces, settings)
        self.actor = build_deep_mlp(self.spaces.features, settings.hidden_size, self.spaces.actions)
        self.target = self._create_target_network(self.critic)
        self._create_optimizer(settings.learning_rate, (*self.actor.parameters(), *self.critic.parameters()))

    def select_greedy_actions(self, features: Tensor) -> Tensor:
        return torch.argmax(self.actor(features), -1)

    def _select_exploratory_actions(self, features: Tensor, training_progress: float) -> Tensor:
        return sample_categorical(self.actor(features))

    def _compute_loss(self, batch: Batch) -> Tensor:
        """The TD target and the policy gradient take the expectation over the agent's own action, not a sample."""
        settings = self._settings
        with torch.no_grad():
            log_probs = self.actor(batch["next_features"]).log_softmax(-1)
            q_values = self.target(self.target.encoder(batch["next_features"]), sample_categorical(log_probs))
            soft_value = (log_probs.exp() * (q_values - settings.temperature * log_probs)).sum(-1)
            target = batch["rewards"] + settings.gamma * ~batch["terminated"][:, None] * soft_value
        encodings = self.critic.encoder(batch["features"])
        critic_loss = functional.mse_loss(
            gather_values(self.critic(encodings, batch["actions"]), batch["actions"]), target
        )

        log_probs = self.actor(batch["features"]).log_softmax(-1)
        with torch.no_grad():
            q_values = self.critic(encodings, sample_categorical(log_probs))
            advantages = q_values - (log_probs.exp() * q_values).sum(-1, keepdim=True)  # The counterfactual baseline.
        return critic_loss + torch.mean((log_probs.exp() * (settings.temperature * log_probs - advantages)).sum(-1))
