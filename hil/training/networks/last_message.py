"""The memory of `GaussianActor`: its last transmitted values and their age. It is part of the exported graphs."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from hil.policy.transmit_logits import IDLE_LOGIT, MAX_REPEAT_LOGIT, MIN_WAIT_S, NEWS_LOGIT
from hil.tasks.spec import Common, Task
from hil.training.networks.features import POSITION, UNIT_HM, compute_continuous_features, count_continuous_features
from hil.training.networks.heads import STEP_HM
from hil.training.networks.layers import prepend_empty_slot
from hil.training.networks.memory import ActorInput, MessageCandidates, OutgoingMessages


class LastMessageState:
    def __init__(self, task: Task, decision_s: float, encode: Callable[[Tensor], Tensor], state: Tensor) -> None:
        self._task = task
        self._decision_s = decision_s
        self._encode = encode
        feature_count = count_continuous_features(task)
        self._own_features, self._last_message = torch.split(state, [feature_count, state.shape[1] - feature_count], 1)

    @property
    def state(self) -> Tensor:
        """[agent, value]: this decision's features (cached for `act`), seconds since the last message, and its
        values.
        """
        return torch.cat((self._own_features, self._last_message), 1)

    def build_message_candidates(self, observations: Tensor) -> MessageCandidates:
        """Return one candidate, the agent's own state. Its logit grows with the change from the last values sent."""
        quiet_s = self._last_message[:, :1] + self._decision_s
        last_values = self._last_message[:, 1:]
        features = (quiet_s + 1).log() / 4
        own = compute_continuous_features(self._task, observations)
        self._own_features = own
        self._last_message = torch.cat((quiet_s, last_values), 1)
        self._values = self._encode(torch.cat((features, own), 1))
        has_update = observations[:, Common.NEWS : Common.NEWS + 1] > 0
        is_busy = observations[:, Common.BUSY : Common.BUSY + 1] > 0
        repeat_logits = quiet_s.clamp(min=MIN_WAIT_S).log().clamp(max=MAX_REPEAT_LOGIT)
        transmit_logits = torch.where(has_update, NEWS_LOGIT + 1, torch.where(is_busy, repeat_logits, IDLE_LOGIT))
        return MessageCandidates(
            features[:, None], transmit_logits + (self._values - last_values).abs().amax(1, keepdim=True), own, quiet_s
        )

    def record_transmission(self, messages: OutgoingMessages) -> None:
        self._last_message = torch.where(
            messages.sending[:, None], functional.pad(self._values, (1, 0)), self._last_message
        )

    def build_actor_input(
        self, observations: Tensor, tokens: Tensor, ages_s: Tensor, mask: Tensor, sender_has_lower_id: Tensor
    ) -> ActorInput:
        """Return an input whose only option is the agent's position."""
        tokens = torch.where(mask[..., None], tokens, 0.0)
        ages_s = torch.where(mask, ages_s, 0.0)
        tokens, ages_s, mask, sender_has_lower_id = map(
            prepend_empty_slot, (tokens, ages_s, mask, sender_has_lower_id & mask)
        )
        self._position = observations[:, None, POSITION]
        self._unit_hm = observations[:, None, UNIT_HM]
        peers = torch.stack((ages_s / 4, sender_has_lower_id.float()), -1)
        usable = self._unit_hm[..., 0] > 0
        return ActorInput(
            self._own_features,
            self._unit_hm,
            self._position,
            usable,
            peers,
            mask[:, None].float(),
            ages_s,
            mask,
            tokens,
        )

    def record_actions(self, actions: Tensor) -> Tensor:
        return self._position[:, 0] + actions * STEP_HM / self._unit_hm[:, 0]
