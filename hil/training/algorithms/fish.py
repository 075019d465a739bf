"""The fish-school network, which maps a fish's observation to the distribution of its next kick.

An ablated network without neighbour inputs is trained alongside, to measure the gain from attention.
"""

import copy
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from hil.errors import InputError
from hil.policy.manifest import BundleSpec
from hil.policy.transmit_logits import MASKED
from hil.training.batches import Batch
from hil.training.distributed import DistributedContext
from hil.training.fish.dataset import build_dataset
from hil.training.fish.deployed_actor import DeployedFishActor
from hil.training.fish.simulation import FishObservation
from hil.training.networks.heads import sample_categorical
from hil.training.networks.layers import gather_values
from hil.training.recipe import Recipe
from hil.training.trainer import Metrics, Trainer
from hil.training.vector_envs.drones import DiscreteActionAdapter
from hil.training.vector_envs.factory import DroneEnvFactory

_MAX_DISTANCE = 12.0
_MIN_STD = 0.02


def _build_selu_mlp(input_size: int, hidden_size: int, output_size: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(input_size, hidden_size),
        nn.SELU(),
        nn.Linear(hidden_size, hidden_size),
        nn.SELU(),
        nn.Linear(hidden_size, output_size),
    )


class KickDistribution(NamedTuple):
    """`means` and `stds` are [fish, 3]: one Gaussian for the glide, and a mixture of two for the turn."""

    means: Tensor
    stds: Tensor
    log_mixture_weights: Tensor
    attention: Tensor

    def compute_nll(self, glides: Tensor, turns: Tensor) -> Tensor:
        """Return the negative log-likelihood of each kick, [fish]."""
        z_scores = (torch.stack((glides, turns, turns), 1) - self.means) / self.stds
        log_probs = -z_scores.square() / 2 - self.stds.log() - math.log(2 * math.pi) / 2
        return -log_probs[:, 0] - (log_probs[:, 1:] + self.log_mixture_weights).logsumexp(1)


class KickNetwork(nn.Module):
    def __init__(self, hidden_size: int, uses_neighbours: bool) -> None:
        super().__init__()
        self._uses_neighbours = uses_neighbours
        self.own = _build_selu_mlp(4, hidden_size, 2 * hidden_size)
        self.neighbour = _build_selu_mlp(5, hidden_size, 2 * hidden_size)
        self.score = _build_selu_mlp(2 * hidden_size, hidden_size, 1)
        self.decoder = _build_selu_mlp(2 * hidden_size, hidden_size, 8)

    def forward(self, observation: FishObservation) -> KickDistribution:
        wall_proximity = torch.exp(-observation.wall_distance.clamp(0, 100) / 2)[:, None]
        own_features = torch.cat(
            (observation.last_glide[:, None].clamp(max=5), wall_proximity, wall_proximity * observation.wall_angle), 1
        )
        query, own = self.own(own_features).chunk(2, 1)
        attention = torch.zeros_like(observation.distances)
        neighbour_context = torch.zeros_like(own)
        if self._uses_neighbours:
            distances = (observation.distances.clamp(max=_MAX_DISTANCE) + 0.5).log()[..., None]
            neighbour_features = torch.cat((distances, observation.viewing_angles, observation.heading_differences), -1)
            keys, values = self.neighbour(neighbour_features).chunk(2, -1)
            scores = self.score(torch.cat((query[:, None].expand_as(keys), keys), -1))[..., 0]
            attention = torch.where(observation.mask, scores, MASKED).softmax(1) * observation.mask
            neighbour_context = (attention[..., None] * values).sum(1)
        means, raw_stds, mixture_logits = torch.split(self.decoder(torch.cat((own, neighbour_context), 1)), 3, 1)
        return KickDistribution(
            means, _MIN_STD + nn.functional.softplus(raw_stds), mixture_logits.log_softmax(1), attention
        )

    def sample_kick(self, observation: FishObservation) -> tuple[Tensor, Tensor]:
        kick = self(observation)
        samples = kick.means + kick.stds * torch.randn_like(kick.means)
        return samples[:, 0].clamp(min=0), gather_values(samples[:, 1:], sample_categorical(kick.log_mixture_weights))

    def compute_mean_kick(self, observation: FishObservation) -> tuple[Tensor, Tensor, Tensor]:
        """Return the mean glide, the mean turn in radians, and the attention weights, [fish, neighbour]."""
        kick = self(observation)
        return kick.means[:, 0], (kick.means[:, 1:] * kick.log_mixture_weights.exp()).sum(1), kick.attention

    def compute_nll(self, batch: Batch) -> Tensor:
        kick: KickDistribution = self(FishObservation(*(batch[name] for name in FishObservation._fields)))
        return kick.compute_nll(batch["glide"], batch["turn"])


class FishTrainer(Trainer):
    """`full_network` and `ablated_network` hold the best validation epoch's weights, since short recordings overfit."""

    best_validation_nll: Tensor

    def __init__(self, recipe: Recipe, recipe_path: Path, distributed_context: DistributedContext) -> None:
        super().__init__(recipe.seed, recipe.fish.rounds, distributed_context)
        self.env_factory = DroneEnvFactory(recipe, recipe_path) if recipe.scenario else None
        if self.env_factory and self.env_factory.briefing.task.name != "formation":
            raise InputError(
                f"{recipe_path}: scenario: the fish school flies only formation. Name one, or leave the key out"
            )
        self._recipe = recipe
        self.dataset = build_dataset(recipe.fish, recipe_path)
        self.provenance = {"recipe": recipe.dump_provenance(), "learned_from": self.dataset.identity}
        networks = [KickNetwork(recipe.fish.hidden_size, uses_neighbours) for uses_neighbours in (True, False)]
        self._learning = nn.ModuleList(networks)  # The networks being optimised. The name is a checkpoint key.
        self.full_network = copy.deepcopy(networks[0])
        self.ablated_network = copy.deepcopy(networks[1])
        self.register_buffer("best_validation_nll", torch.full((2,), math.inf))
        self._create_optimizer(recipe.fish.learning_rate, *(network.parameters() for network in self._learning))

    def finish_training(self) -> None:
        self.cpu()

    def build_export_module(self, action_adapter: DiscreteActionAdapter) -> tuple[nn.Module, BundleSpec]:
        assert self.env_factory
        actor = DeployedFishActor(self.full_network.compute_mean_kick, self.env_factory.briefing, self._recipe)
        actor.add_module("network", self.full_network)
        return actor, actor.bundle_spec

    @torch.no_grad()
    def evaluate_held_out(self) -> dict[str, Any]:
        """Return the test split's size, and its mean negative log-likelihood (`surprise`) in nats per kick."""
        full_nll, ablated_nll = (
            network.compute_nll(self.dataset.held_out) for network in (self.full_network, self.ablated_network)
        )
        return {"kicks": len(full_nll), "surprise": full_nll.mean().item(), "blind_surprise": ablated_nll.mean().item()}

    def _train_iteration(self, iteration: int, rng: np.random.Generator) -> Metrics:
        settings = self._recipe.fish
        device = self.distributed_context.device
        training, validation = (
            {name: column.to(device) for name, column in split.items()} for split in self.dataset[:2]
        )
        pairs: Any = list(zip(self._learning, (self.full_network, self.ablated_network), strict=True))
        for _ in range(settings.epochs):
            for rows in torch.split(torch.randperm(len(training["glide"]), device=device), settings.batch):
                batch = _mirror_randomly({name: column[rows] for name, column in training.items()})
                for group, (network, _) in enumerate(pairs):
                    self._apply_gradients(group, network.compute_nll(batch).mean())
            for group, (network, best_network) in enumerate(pairs):
                with torch.no_grad():
                    nll = network.compute_nll(validation).mean()
                    if nll < self.best_validation_nll[group]:
                        self.best_validation_nll[group] = nll
                        best_network.load_state_dict(network.state_dict())
        return dict(zip(("surprise", "blind_surprise"), self.best_validation_nll.tolist(), strict=True))


def _mirror_randomly(batch: Batch) -> Batch:
    """Reflect a random half of the samples left to right, since the behaviour is symmetric."""
    signs = torch.where(torch.rand_like(batch["turn"]) < 0.5, -1.0, 1.0)
    flips = torch.stack((torch.ones_like(signs), signs), 1)
    mirrored = {name: batch[name] * flips[:, None] for name in ("viewing_angles", "heading_differences")}
    return batch | mirrored | {"wall_angle": batch["wall_angle"] * flips, "turn": batch["turn"] * signs}
