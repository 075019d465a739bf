"""SchedNet's deployed networks and its distributed scheduling rule. The first axis of each tensor is the agent.

In flight there is no central scheduler. Each token carries its sender's weight as a bid, and an agent transmits when
its own bid beats the K-th highest that it has received. A hand-over or a lost token then makes more than K agents
transmit, and the link bills all of them.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from hil.envs.games.game import Spaces
from hil.policy.transmit_logits import MASKED
from hil.training.algorithms.settings import SchedNet
from hil.training.networks.layers import build_deep_mlp, build_mlp
from hil.training.networks.token_codec import TokenCodec
from hil.training.recipe import Stage

_BID_BITS = 8
_MAX_BID = 2**_BID_BITS - 1
_TRANSMIT_RATE_SMOOTHING = 0.1
_INITIAL_ENCODER_GAIN = 3.0  # The receiver ignores messages that start small, and they then get no gradient.

# The columns of the recurrent state.
_TRANSMIT_RATE = 0  # An exponential moving average of the transmit flag.
_BID_THRESHOLD = 1  # The K-th highest bid of the other agents.
_HAS_NEXT_TURN = 2  # For the round-robin scheduler.
_DECISION_COUNT = 3
_FIRST_TRACK = 4  # With `extrapolate`, each slot's last sender, age, message and slope follow.


class Slots(NamedTuple):
    """The K messages that an agent uses, highest bid first, [agent, slot, ...]."""

    payloads: Tensor
    """The tokens. In training, each is followed by its encoder's inputs."""
    filled: Tensor
    ages_s: Tensor
    drift: Tensor
    """The extrapolated change in each message since it was sent."""


class SchedNetAgent(nn.Module):
    """The weight generator, the message encoder (`coder`) and the action selector (`selector`).

    Args:
        spaces: The numbers of agents, features and actions.
        settings: The recipe's `schednet` section.
        decision_s: The decision period, in seconds.
    """

    def __init__(self, spaces: Spaces, settings: SchedNet, decision_s: float) -> None:
        super().__init__()
        hidden_size = settings.hidden_size
        own_size = spaces.features + 1
        slot_size = settings.token_values + 2
        self._settings = settings
        self._decision_s = decision_s
        self.is_learned = settings.scheduler not in ("round-robin", "full")
        self.slot_count = spaces.agents if settings.scheduler == "full" else settings.speakers
        track_size = 2 + 2 * settings.token_values if settings.extrapolate else 0
        self.state_size = _FIRST_TRACK + self.slot_count * track_size

        stage = Stage(width=hidden_size, token_values=settings.token_values, token_bits=settings.token_bits)
        bid_bits = (_BID_BITS,) if self.is_learned else ()
        self.token_bits = bid_bits + TokenCodec.get_token_bits(stage, ())
        self.weight_generator: nn.Module = nn.Sequential(build_mlp(own_size, hidden_size, 1), nn.Sigmoid())
        self.coder = TokenCodec(stage, (), own_size)
        assert self.coder.encoder
        self.coder.encoder.linear_path.weight.data *= _INITIAL_ENCODER_GAIN
        if settings.pooling == "attention":
            self.query = nn.Linear(own_size, hidden_size // 4)
            self.key = build_mlp(slot_size, hidden_size // 2, hidden_size // 4)
            pooled_size = slot_size
        else:
            pooled_size = slot_size * self.slot_count
        self.selector = build_deep_mlp(own_size + pooled_size, hidden_size, spaces.actions)

    def build_own_features(self, features: Tensor, state: Tensor) -> Tensor:
        return torch.cat((features, state[:, _TRANSMIT_RATE, None]), 1)

    def compute_weights(self, own: Tensor, state: Tensor) -> Tensor:
        """Return each agent's scheduling weight, [agent]. A learned one is from 0 to 1."""
        if self.is_learned:
            return torch.squeeze(self.weight_generator(own), -1)
        if self._settings.scheduler == "full":
            return torch.ones_like(state[:, _HAS_NEXT_TURN])
        # An agent learns its rank from its first inbox, so all transmit at the first decision.
        return state[:, _HAS_NEXT_TURN] + (state[:, _DECISION_COUNT] == 0)

    def encode_token(self, own: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return the token, and whether any value of its message reaches `null_below`."""
        token = self.coder.encode_token(own)
        has_content = self.coder.decode_values(token).abs().amax(1) >= self._settings.null_below
        if self.is_learned:
            token = torch.cat(((weights[:, None] * _MAX_BID).round(), token), 1)
        return token, has_content

    def wins_bid(self, weights: Tensor, state: Tensor) -> Tensor:
        if not self.is_learned:
            return weights > 0
        bids: Tensor = (weights * _MAX_BID).round()
        return bids + 1 > state[:, _BID_THRESHOLD]

    def select_messages(
        self, state: Tensor, sent: Tensor, token: Tensor, tokens: Tensor, ages_s: Tensor, mask: Tensor, senior: Tensor
    ) -> tuple[Slots, Tensor]:
        """Select the K highest bids from the inbox and the agent's own `token`, if it was `sent`.

        Returns:
            The selected messages, and the next recurrent state.
        """
        neighbour_count = mask.shape[1]
        indices = torch.arange(neighbour_count + 1 + self.slot_count, device=mask.device)
        rank = senior.sum(1)
        if self._settings.topology == "leader":
            mask = mask & ((rank[:, None] == 0) | (indices[:neighbour_count] == 0))

        # The candidates are the own token, the inbox, and K empty entries so that there are always K to select.
        padding = (1, self.slot_count)
        is_own = indices == 0
        senior = functional.pad(senior.float(), padding)
        payloads = torch.where(is_own[:, None], token[:, None], functional.pad(tokens, (0, 0, *padding)))
        filled = functional.pad(mask.float(), padding) + is_own * sent[:, None]
        ages_s = functional.pad(ages_s, padding)
        senders = torch.where(is_own, rank[:, None], indices - senior)

        # The fractions make the lower vehicle id win a tie in `wins_bid`. Equal bids fill slots by age, then by sender.
        bids = (payloads[..., 0] if self.is_learned else 0) + 0.75 + senior / 2
        bid_threshold = (bids * filled * ~is_own).topk(self.slot_count).values[:, -1]
        priorities = filled * (bids + 1 - senior / 2 - ages_s / 256) - senders / 8192
        selected = priorities.topk(self.slot_count).indices
        payloads = payloads.gather(1, selected[..., None].expand(-1, -1, payloads.shape[2]))
        filled = filled.gather(1, selected)
        ages_s = ages_s.gather(1, selected)
        messages = self.decode_messages(payloads)
        drift, tracks = self._extrapolate_messages(state, messages, ages_s, (selected + 1) * filled)

        decision_count = state[:, _DECISION_COUNT] + 1
        transmit_rate = state[:, _TRANSMIT_RATE] * (1 - _TRANSMIT_RATE_SMOOTHING) + _TRANSMIT_RATE_SMOOTHING * sent
        fleet_size = torch.ones_like(ages_s[:, 0]) * (neighbour_count + 1)
        has_next_turn = (rank - decision_count * self.slot_count).remainder(fleet_size) < self.slot_count
        scalars = torch.stack((transmit_rate, bid_threshold, has_next_turn.float(), decision_count), 1)
        return Slots(payloads, filled, ages_s, drift), torch.cat((scalars, *tracks), 1)

    def decode_messages(self, payloads: Tensor) -> Tensor:
        field_count = len(self.token_bits)
        return self.coder.decode_values(payloads[..., field_count - self._settings.token_values : field_count])

    def compute_logits(self, own: Tensor, messages: Tensor, slots: Slots) -> Tensor:
        filled = slots.filled[..., None]
        slot_features = torch.cat((messages + slots.drift, torch.ones_like(filled), slots.ages_s[..., None] / 4), -1)
        slot_features = slot_features * filled
        if self._settings.pooling == "attention":
            keys = self.key(slot_features)
            scores = (self.query(own)[..., None, :] * keys).sum(-1, keepdim=True) / math.sqrt(keys.shape[-1])
            slot_features = ((scores + MASKED * (1 - filled)).softmax(-2) * slot_features).sum(-2, keepdim=True)
        logits: Tensor = self.selector(torch.cat((own, slot_features.flatten(-2)), -1))
        return logits

    def _extrapolate_messages(
        self, state: Tensor, messages: Tensor, ages_s: Tensor, senders: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """Return each message's drift over its age, along the line through its slot's last two, and the new tracks."""
        if not self._settings.extrapolate:
            return torch.zeros_like(messages), []
        value_count = self._settings.token_values
        ages_s = ages_s[..., None]
        senders = senders[..., None]
        tracks = torch.unflatten(state[:, _FIRST_TRACK:], 1, (self.slot_count, -1))
        last_senders, last_ages_s, last_messages, slopes = torch.split(tracks, [1, 1, value_count, value_count], -1)
        interval_s = last_ages_s + self._decision_s - ages_s
        is_new = interval_s > self._decision_s / 2
        slopes = torch.where(is_new, (messages - last_messages) / interval_s.clamp(min=1e-3), slopes)
        slopes = slopes * ((senders == last_senders) & (senders > 0))
        return slopes * ages_s, [torch.cat((senders, ages_s, messages, slopes), -1).flatten(1)]
