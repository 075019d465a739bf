"""The memory of `PointerActor`: a tensor interface to the compiled target table that runs beside its graphs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from hil.onboard.inbox_view import Heard
from hil.policy.hybrid.feature_extractor import TargetFeatureExtractor
from hil.training.networks.memory import ActorInput, MessageCandidates, OutgoingMessages


class TargetTableMemory:
    def __init__(self, feature_extractor: TargetFeatureExtractor, prepend_fields: Callable[[Tensor], Tensor]) -> None:
        self._feature_extractor = feature_extractor
        self._prepend_fields = prepend_fields

    def build_message_candidates(self, observations: Tensor) -> MessageCandidates:
        return MessageCandidates(
            **_to_tensors(self._feature_extractor.build_message_candidates(_to_array(observations)), observations)
        )

    def record_transmission(self, messages: OutgoingMessages) -> None:
        self._feature_extractor.record_transmission(_to_array(messages.sending), _to_array(messages.subject))

    def build_actor_input(
        self, observations: Tensor, tokens: Tensor, ages_s: Tensor, mask: Tensor, sender_has_lower_id: Tensor
    ) -> ActorInput:
        inbox = Heard(*map(_to_array, (self._prepend_fields(tokens), ages_s, mask, sender_has_lower_id)))
        return ActorInput(
            **_to_tensors(self._feature_extractor.build_actor_input(_to_array(observations), inbox), observations)
        )

    def record_actions(self, actions: Tensor) -> Tensor:
        return torch.from_numpy(self._feature_extractor.record_actions(_to_array(actions)))


def _to_array(tensor: Tensor) -> Any:
    return tensor.detach().cpu().contiguous().numpy()


def _to_tensors(arrays: dict[str, Any], template: Tensor) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array).to(template.device) for name, array in arrays.items()}
