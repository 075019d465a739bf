"""The fish-school network as a `formation` policy. Positions are relative to the slots, so cohesion forms the shape.

A drone's neighbours are its slot, as a stationary fish, and the teammates in its inbox.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from hil.onboard.braking import compute_stopping_lead_s
from hil.policy.manifest import BundleSpec
from hil.policy.scripted.formation import FollowBySight
from hil.tasks.formation import Column
from hil.tasks.spec import Briefing
from hil.training.fish.simulation import FishObservation, compute_observation, to_unit_vector
from hil.training.networks.features import POSITION, UNIT_HM, get_candidates
from hil.training.networks.layers import compute_length
from hil.training.recipe import Recipe

_FIELD_BITS = 8
_MAX_OFFSET_M = 16.0
_MAX_CODE = 2**_FIELD_BITS - 1


class DeployedFishActor(nn.Module):
    """A token is the sender's offset from its slot and its heading. The state is the heading and the last glide."""

    def __init__(
        self,
        compute_mean_kick: Callable[[FishObservation], tuple[Tensor, Tensor, Tensor]],
        briefing: Briefing,
        recipe: Recipe,
    ) -> None:
        super().__init__()
        self._compute_mean_kick = compute_mean_kick
        self._task = briefing.task
        self._top_speed_mps = briefing.scenario.top_speed_mps
        self._braking = briefing.scenario.braking
        self._settings = recipe.fish
        self._decision_s = recipe.decision_s
        self.bundle_spec = BundleSpec(
            decision_s=recipe.decision_s, max_age_s=1, token_bits=[_FIELD_BITS] * 3, state_size=2
        )

    def speak(self, observation: Tensor, state: Tensor) -> dict[str, Tensor]:
        fields = torch.cat(
            (self._compute_slot_offset_m(observation) / (2 * _MAX_OFFSET_M) + 0.5, state[:, :1] / math.tau), 1
        )
        return {"send": torch.ones_like(state[:, 0]) > 0, "token": (fields.clamp(0, 1) * _MAX_CODE).round()}

    def act(self, observation: Tensor, tokens: Tensor, mask: Tensor, state: Tensor) -> dict[str, Tensor]:
        glide_m = self._settings.glide_m
        heading, glide = state.unbind(1)
        start = self._compute_slot_offset_m(observation) / glide_m
        position = start
        neighbour_positions = functional.pad(
            (tokens[..., :2] / _MAX_CODE - 0.5) * (2 * _MAX_OFFSET_M / glide_m), (0, 0, 1, 0)
        )
        neighbour_mask = functional.pad(mask * (1 - observation[:, Column.IS_LEADER.value, None]), (1, 0), value=1) > 0
        for _ in range(self._settings.kicks):
            positions = torch.cat((position[:, None], neighbour_positions), 1)
            headings = torch.cat((heading[:, None], heading[:, None], tokens[..., 2] * (math.tau / _MAX_CODE)), 1)
            glide, turn, attention = self._compute_mean_kick(
                compute_observation(positions, headings, neighbour_mask, glide, 0 * glide + 1e6)
            )
            heading = heading + turn
            position = position + glide[:, None] * to_unit_vector(heading)
        desired_velocity_mps = self._get_route_velocity_mps(observation) + (position - start) * (
            glide_m / self._settings.catch_up_s
        )
        lookahead_s = (
            compute_stopping_lead_s(
                compute_length(desired_velocity_mps[:, :1], desired_velocity_mps[:, 1:]), self._braking
            )
            + self._decision_s / 2
        )
        goal = observation[:, POSITION] + desired_velocity_mps * lookahead_s / (100 * observation[:, UNIT_HM])
        state = torch.stack((heading - math.tau * (heading / math.tau).floor(), glide), 1)
        return {"goal": goal, "attention": attention[:, 1:], "next_state": state}

    def _compute_slot_offset_m(self, observation: Tensor) -> Tensor:
        slot = get_candidates(self._task, observation)[1][:, 0]
        return (observation[:, POSITION] - slot) * (100 * observation[:, UNIT_HM])

    def _get_route_velocity_mps(self, observation: Tensor) -> Tensor:
        current_velocity, next_velocity, turn_in_s = torch.split(
            observation[:, Column.ROUTE_VELOCITY_NORTH.value : Column.TURN_IN_S + 1], 2, 1
        )
        return self._top_speed_mps * torch.where(turn_in_s < FollowBySight.lead_s, next_velocity, current_velocity)
