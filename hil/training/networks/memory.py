"""The tensors that pass between an actor's memory and its learned layers. A memory has no weights."""

from typing import NamedTuple, Protocol

from torch import Tensor


class MessageCandidates(NamedTuple):
    """The messages that each agent could send. The field names are ONNX input names."""

    features: Tensor
    """[agent, candidate, feature]. The engineered fields come first, scaled to [0, 1]."""
    urges: Tensor
    """The heuristic transmit logits of the event trigger, [agent, candidate]."""
    own: Tensor
    """The agent's own features, [agent, feature]."""
    quiet_s: Tensor
    """Time since the agent's last transmission, [agent, 1]."""


class OutgoingMessages(NamedTuple):
    sending: Tensor
    """The transmit flag, [agent]."""
    subject: Tensor
    """The index of the encoded candidate, [agent]."""
    tokens: Tensor
    sources: Tensor
    """The token encoder's input, [agent, feature]."""


class ActorInput(NamedTuple):
    """The input of one action selection. The field names are ONNX input names.

    Neighbour 0 is an empty slot, so that the neighbour axis of a lone agent does not have length zero.
    """

    own: Tensor
    options: Tensor
    """The features of the goal options, [agent, option, feature]."""
    places: Tensor
    """The options' positions in map units, [agent, option, 2]."""
    usable: Tensor
    """The action mask, [agent, option]."""
    peers: Tensor
    """[agent, neighbour, feature]."""
    about: Tensor
    """1 where a neighbour's token refers to an option, [agent, option, neighbour]."""
    ages_s: Tensor
    mask: Tensor
    codes: Tensor
    """The tokens' learned values, still quantised, [agent, neighbour, value]."""


class Memory(Protocol):
    """The per-episode state of a batch of agents. Each decision calls its methods in this order."""

    def build_message_candidates(self, observations: Tensor) -> MessageCandidates: ...

    def record_transmission(self, messages: OutgoingMessages) -> None: ...

    def build_actor_input(
        self, observations: Tensor, tokens: Tensor, ages_s: Tensor, mask: Tensor, sender_has_lower_id: Tensor
    ) -> ActorInput: ...

    def record_actions(self, actions: Tensor) -> Tensor:
        """Store `actions` and return their goals in map units, [agent, 2]."""
