"""QTRAN (Son et al., ICML 2019), base and alt, and its baselines VDN and QMIX.

Each agent maximises its individual Q_i, and sends no messages. The four differ in how the Q_i relate to the joint
Q_jt.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from hil.envs.games.game import Spaces
from hil.training.algorithms.off_policy import OffPolicyTrainer
from hil.training.algorithms.settings import Qtran
from hil.training.batches import Batch
from hil.training.distributed import DistributedContext
from hil.training.networks.layers import build_mlp, gather_values
from hil.training.recipe import Recipe
from hil.training.vector_envs.factory import EnvFactory


def _build_silu_mlp(input_size: int, hidden_size: int, output_size: int) -> nn.Sequential:
    """With ReLU, Q_jt often converges to an additive fit, which defeats the purpose of QTRAN."""
    hidden_layers = nn.Linear(input_size, hidden_size), nn.SiLU(), nn.Linear(hidden_size, hidden_size), nn.SiLU()
    return nn.Sequential(nn.LayerNorm(input_size), *hidden_layers, nn.Linear(hidden_size, output_size))


class Vdn(nn.Module):
    """Q_jt is the sum of the Q_i. The joint networks of the subclasses share the encoder's output, `hidden`."""

    def __init__(self, spaces: Spaces, settings: Qtran) -> None:
        super().__init__()
        self.settings = settings
        self.shared_encoder = nn.Sequential(
            build_mlp(spaces.features, settings.hidden_size, settings.hidden_size), nn.ReLU(inplace=True)
        )
        self.individual_q_network = build_mlp(settings.hidden_size, settings.hidden_size, spaces.actions)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return `hidden`, [sample, agent, hidden_size], and the Q_i, [sample, agent, action]."""
        hidden = self.shared_encoder(features)
        return hidden, self.individual_q_network(hidden)

    def compute_joint_q(self, hidden: Tensor, individual_q: Tensor, actions: Tensor) -> Tensor:
        """Return Q_jt of `actions`, [sample, agent], as [sample, 1], or as one estimate per agent in `QtranAlt`."""
        return gather_values(individual_q, actions).sum(1, keepdim=True)

    def compute_loss(self, hidden: Tensor, individual_q: Tensor, actions: Tensor, target: Tensor) -> Tensor:
        return (self.compute_joint_q(hidden, individual_q, actions) - target).square().mean()


class Qmix(Vdn):
    """Q_jt is monotonic in each Q_i, through a mixing network whose weights hypernetworks compute from the state."""

    def __init__(self, spaces: Spaces, settings: Qtran) -> None:
        super().__init__(spaces, settings)
        hidden_size = settings.hidden_size
        self._mixing_size = settings.hidden_size // 2
        self.first_layer_hypernetwork = build_mlp(2 * hidden_size, hidden_size, self._mixing_size)
        self.output_hypernetwork = build_mlp(hidden_size, hidden_size, 2 * self._mixing_size + 1)

    def compute_joint_q(self, hidden: Tensor, individual_q: Tensor, actions: Tensor) -> Tensor:
        state = hidden.mean(1)
        first_weights = self.first_layer_hypernetwork(torch.cat((hidden, state[:, None].expand_as(hidden)), -1)).abs()
        first_bias, second_weights, second_bias = torch.split(self.output_hypernetwork(state), self._mixing_size, 1)
        mixed = functional.elu((gather_values(individual_q, actions)[..., None] * first_weights).sum(1) + first_bias)
        return (mixed * second_weights.abs()).sum(1, keepdim=True) + second_bias


class QtranBase(Vdn):
    """Q_jt is unconstrained. Q', the sum of the Q_i, must equal Q_jt - V_jt at the greedy actions, and bound it
    above.
    """

    def __init__(self, spaces: Spaces, settings: Qtran) -> None:
        super().__init__(spaces, settings)
        hidden_size = settings.hidden_size
        self.action = nn.Embedding(spaces.actions, hidden_size)
        self.observation_action_encoder = build_mlp(hidden_size, hidden_size, hidden_size)
        self.state_value = build_mlp(hidden_size, hidden_size, 1)
        self.joint_q_network = self._build_joint_network(spaces, hidden_size)

    def compute_joint_q(self, hidden: Tensor, individual_q: Tensor, actions: Tensor) -> Tensor:
        joint_q: Tensor = self.joint_q_network(self._encode_actions(hidden, actions).mean(1))
        return joint_q

    def compute_loss(self, hidden: Tensor, individual_q: Tensor, actions: Tensor, target: Tensor) -> Tensor:
        max_q, greedy_actions = individual_q.max(-1)
        state_value = self.state_value(hidden.mean(1))
        with torch.no_grad():
            greedy_joint_q = self.compute_joint_q(hidden, individual_q, greedy_actions)
        optimal_gap = max_q.sum(1, keepdim=True) - greedy_joint_q + state_value
        joint_q, non_optimal_gap = self._compute_q_and_gap(hidden, individual_q, actions, state_value)
        loss: Tensor = (
            (joint_q - target).square().mean()
            + self.settings.optimal_weight * optimal_gap.square().mean()
            + self.settings.other_weight * non_optimal_gap.square().mean()
        )
        return loss

    def _build_joint_network(self, spaces: Spaces, hidden_size: int) -> nn.Module:
        return _build_silu_mlp(hidden_size, hidden_size, 1)

    def _encode_actions(self, hidden: Tensor, actions: Tensor) -> Tensor:
        embeddings: Tensor = self.observation_action_encoder((1 + self.action(actions)) * hidden)
        return embeddings

    def _compute_q_and_gap(
        self, hidden: Tensor, individual_q: Tensor, actions: Tensor, state_value: Tensor
    ) -> tuple[Tensor, Tensor]:
        joint_q = self.compute_joint_q(hidden, individual_q, actions)
        return joint_q, (
            gather_values(individual_q, actions).sum(1, keepdim=True) - joint_q.detach() + state_value
        ).clamp(max=0)


class QtranAlt(QtranBase):
    """For any actions of the other agents, Q' must also equal Q_jt - V_jt at one action of each agent."""

    def compute_joint_q(self, hidden: Tensor, individual_q: Tensor, actions: Tensor) -> Tensor:
        return gather_values(self._compute_counterfactual_q(hidden, actions), actions)

    def _build_joint_network(self, spaces: Spaces, hidden_size: int) -> nn.Module:
        return _build_silu_mlp(2 * hidden_size, hidden_size, spaces.actions)

    def _compute_counterfactual_q(self, hidden: Tensor, actions: Tensor) -> Tensor:
        """Return Q_jt for each action of each agent, with the others' actions fixed: [sample, agent, action]."""
        embeddings = self._encode_actions(hidden, actions)
        joint_q: Tensor = self.joint_q_network(
            torch.cat((hidden, embeddings.mean(1, keepdim=True) - embeddings / embeddings.shape[1]), -1)
        )
        return joint_q

    def _compute_q_and_gap(
        self, hidden: Tensor, individual_q: Tensor, actions: Tensor, state_value: Tensor
    ) -> tuple[Tensor, Tensor]:
        joint_q = self._compute_counterfactual_q(hidden, actions)
        chosen_q = gather_values(individual_q, actions)
        summed_q = individual_q + (chosen_q.sum(1, keepdim=True) - chosen_q)[..., None]
        return gather_values(joint_q, actions), (summed_q - joint_q.detach()).amin(-1) + state_value


FACTORISATIONS: dict[str, type[Vdn]] = {"qtran-base": QtranBase, "qtran-alt": QtranAlt, "vdn": Vdn, "qmix": Qmix}


class QtranTrainer(OffPolicyTrainer):
    def __init__(self, recipe: Recipe, env_factory: EnvFactory, distributed_context: DistributedContext) -> None:
        settings = recipe.qtran
        super().__init__(recipe, settings, env_factory, distributed_context)
        self._settings = settings
        self.network = FACTORISATIONS[recipe.method](self.spaces, settings)
        self.target = self._create_target_network(self.network)
        self._create_optimizer(settings.learning_rate, self.network.parameters())

    def select_greedy_actions(self, features: Tensor) -> Tensor:
        return torch.argmax(self.network(features)[1], -1)

    def _select_exploratory_actions(self, features: Tensor, training_progress: float) -> Tensor:
        greedy_actions = self.select_greedy_actions(features)
        epsilon = max(1 - 2 * training_progress, self._settings.last_exploration)
        return torch.where(
            torch.rand_like(features[..., 0]) < epsilon,
            torch.randint_like(greedy_actions, self.spaces.actions),
            greedy_actions,
        )

    def _compute_loss(self, batch: Batch) -> Tensor:
        target = batch["rewards"].mean(1, keepdim=True)
        if not batch["terminated"].all():
            with torch.no_grad():
                hidden, individual_q = self.target(batch["next_features"])
                next_joint_q = self.target.compute_joint_q(hidden, individual_q, individual_q.argmax(-1))
            target = target + self._settings.gamma * ~batch["terminated"][:, None] * next_joint_q
        hidden, individual_q = self.network(batch["features"])
        return self.network.compute_loss(hidden, individual_q, batch["actions"], target)
