"""A game as a `VectorEnv`. Its tokens cross the same channel model as a drone's."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from firmware_bridge.arrays import BoolArray, Float32Array, FloatArray, IntArray
from hil.backends.batch.message_ablation import ablate_messages
from hil.backends.batch.transport import SimulatedTransport
from hil.envs.games.game import Game
from hil.link.authenticated_codec import AuthenticatedCodec
from hil.link.channel.model import Channel
from hil.onboard.inbox import Inbox
from hil.onboard.inbox_view import Heard
from hil.scenario.link_profile import LinkProfile
from hil.scenario.timeline import to_ticks
from hil.training.vector_envs.base import MessageSpec, SeedSource, VectorEnv


@dataclass(frozen=True)
class Perturbations:
    link: LinkProfile
    messages: str = "intact"
    """Or an ablation: `shuffled` or `random`."""
    sensor_noise: float = 0
    """The standard deviation of the Gaussian noise on each feature."""


class GameVectorEnv(VectorEnv):
    """Adds a link to a batched game. The game's episodes end and restart independently.

    Args:
        game: Its batch size is the number of environments.
        message_spec: The payload and the decision period.
        perturbations: The link, and any corruption of messages and observations.
        seed_source: Gives the seeds of new episodes. The first episodes' seeds also seed the link and the noise.
        device: The device of the returned tensors.
    """

    def __init__(
        self,
        game: Game,
        message_spec: MessageSpec,
        perturbations: Perturbations,
        seed_source: SeedSource,
        device: torch.device,
    ) -> None:
        num_envs = len(game.observations)
        super().__init__(game.spaces, num_envs, device)
        agent_count = game.spaces.agents
        terms = message_spec.extended_terms
        seeds = seed_source(num_envs)
        self.game = game
        self._perturbations = perturbations
        self._seed_source = seed_source
        self._token_format = message_spec.terms.token
        self._rng = np.random.default_rng(seeds)
        self._decision_index = 0
        self._decision_ticks = to_ticks(terms.decision_s)
        self._vehicle_states = np.zeros((num_envs, agent_count, 6))  # For the link, all agents are at one point.

        vehicles = np.tile(np.arange(agent_count), num_envs)
        self._inbox = Inbox(vehicles, agent_count, len(terms.token.bits), terms.decision_s, terms.max_age_s)
        channel = Channel(perturbations.link, seeds, agent_count)
        self._transport = SimulatedTransport(
            channel, self._inbox, AuthenticatedCodec(terms.token), self._token_format.size, self._decision_ticks
        )
        game.reset(np.arange(num_envs), seeds)
        self.features = self._get_features()

    def _exchange_messages(self, sending: BoolArray, tokens: Float32Array) -> Heard:
        ablation = self._perturbations.messages
        if ablation != "intact":
            billed_fields, sources = np.split(tokens, [len(self._token_format.bits)], 1)
            sending, billed_fields = ablate_messages(
                ablation, sending, billed_fields, self._token_format, self.spaces.agents, self._rng
            )
            tokens = np.concatenate((billed_fields, sources), 1)
        tick = self._decision_index * self._decision_ticks
        self._transport.exchange_messages(tick, sending, tokens, self._vehicle_states)
        return self._inbox.get_view(self._decision_index)

    def _step_envs(self, actions: Tensor) -> tuple[Float32Array, BoolArray, BoolArray]:
        self._decision_index += 1
        return self.game.step(actions.cpu().numpy())

    def _get_features(self) -> Tensor:
        features = self.game.observations.copy()
        if noise_std := self._perturbations.sensor_noise:
            features += self._rng.normal(0, noise_std, features.shape)
        return self._to_tensor(features)

    def _compute_metrics(self) -> dict[str, FloatArray]:
        return self.game.compute_metrics()

    def _reset_envs(self, env_indices: IntArray) -> None:
        self.game.reset(env_indices, self._seed_source(len(env_indices)))
        agent_count = self.spaces.agents
        self._inbox.clear_rows((env_indices[:, None] * agent_count + np.arange(agent_count)).ravel())
