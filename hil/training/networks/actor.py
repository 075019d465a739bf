"""The policy network: memory, token codec, transmit trigger, attention over the inbox, and an action head."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from hil.errors import InputError
from hil.policy.hybrid.feature_extractor import TargetFeatureExtractor
from hil.policy.manifest import BundleSpec, TargetTableSpec
from hil.tasks.spec import Task
from hil.training.networks.features import count_continuous_features
from hil.training.networks.heads import GaussianHead, PointerHead
from hil.training.networks.last_message import LastMessageState
from hil.training.networks.layers import OwnTokenAttention, build_mlp, gather_rows
from hil.training.networks.memory import ActorInput, Memory, MessageCandidates, OutgoingMessages
from hil.training.networks.target_memory import TargetTableMemory
from hil.training.networks.token_codec import TokenCodec
from hil.training.networks.trigger import Trigger
from hil.training.recipe import Recipe, Stage

Outputs = dict[str, Tensor]


class Actor(nn.Module, ABC):
    """Base class of the networks that a recipe's stages train.

    A subclass's `speak` and `act` are exported to ONNX and select greedily. Their parameter names are the graphs'
    input names, so they must not change. Training calls the same steps, and samples instead.
    """

    head: PointerHead | GaussianHead

    def __init__(
        self, task: Task, recipe: Recipe, stage: Stage, target_table: TargetTableSpec | None, state_size: int
    ) -> None:
        super().__init__()
        self.task = task
        hidden_size = stage.hidden_size
        field_bits = target_table.fields.bits if target_table else ()
        self.bundle_spec = BundleSpec(
            decision_s=recipe.decision_s,
            max_age_s=recipe.max_age_s,
            token_bits=list(TokenCodec.get_token_bits(stage, field_bits)),
            state_size=state_size,
            board=target_table,
        )
        candidates, self.example = self._build_example_inputs(len(field_bits))
        self.coder = TokenCodec(stage, field_bits, candidates.features.shape[2] + candidates.own.shape[1])
        self.trigger = Trigger(stage, candidates)
        self.encoder = build_mlp(self.example.own.shape[1], hidden_size, hidden_size)
        self.reader = build_mlp(self.example.peers.shape[2] + stage.token_values, hidden_size, hidden_size)
        self.attention = nn.ModuleList(OwnTokenAttention(hidden_size, stage.heads) for _ in range(stage.layers))

    @abstractmethod
    def create_memory(self, agent_count: int) -> Memory:
        """Return the initial per-episode state of `agent_count` agents."""

    def encode_messages(self, candidates: MessageCandidates, logits: Tensor, choices: Tensor) -> OutgoingMessages:
        """Encode one token per agent.

        An agent that does not transmit still gets the token of its best candidate, for an operator's transmit
        override.

        Args:
            candidates: The messages that each agent could send.
            logits: The trigger's output, [agent, candidate + 1]. The last column means no transmission.
            choices: The selected column of `logits`, [agent].
        """
        sending = choices < candidates.urges.shape[1]
        subject = torch.where(sending, choices, logits[:, :-1].argmax(1))
        sources = torch.cat((gather_rows(candidates.features, subject), candidates.own), 1)
        return OutgoingMessages(sending, subject, self.coder.encode_token(sources), sources)

    def compute_action_parameters(self, actor_input: ActorInput, values: Tensor) -> tuple[Tensor, Tensor]:
        """Run the attention layers and the head.

        Args:
            actor_input: The features of the agent, its goal options and its inbox.
            values: The decoded learned values of the inbox, [agent, neighbour, token_values].

        Returns:
            The parameters of the action distribution, and the last layer's attention weights, [agent, neighbour].
        """
        peers = self.reader(torch.cat((actor_input.peers, values), -1) if values.shape[-1] else actor_input.peers)
        own = self.encoder(actor_input.own)
        for layer in self.attention:
            own, weights = layer(own, peers, actor_input.ages_s, actor_input.mask)
        return self.head(own, peers, actor_input), weights

    def _select_greedy_message(self, candidates: MessageCandidates) -> tuple[OutgoingMessages, Outputs]:
        logits = self.trigger(candidates)
        messages = self.encode_messages(candidates, logits, logits.argmax(1))
        return messages, {
            "send": messages.sending,
            "token": messages.tokens,
            "speaking_weight": 1 - logits.softmax(1)[:, -1],
        }

    def _select_greedy_action(self, actor_input: ActorInput) -> tuple[Tensor, Tensor]:
        parameters, attention = self.compute_action_parameters(actor_input, self.coder.decode_values(actor_input.codes))
        return self.head.select_greedy_action(parameters), attention[:, 1:]

    def _build_example_inputs(self, field_count: int) -> tuple[MessageCandidates, ActorInput]:
        """Return one agent's inputs, from which the layers take their sizes."""
        memory = self._create_example_memory()
        observations = torch.ones(1, self.task.observation_size)
        ages_s = torch.zeros(1, 1)
        mask = ages_s > 0
        inbox = torch.zeros(1, 1, field_count), ages_s, mask, mask
        return memory.build_message_candidates(observations), memory.build_actor_input(observations, *inbox)

    @abstractmethod
    def _create_example_memory(self) -> Memory:
        """Return one agent's memory. It is called before `coder` exists."""


class PointerActor(Actor):
    """Selects a goal among candidates and known targets, for a task with `gives_notices`."""

    def __init__(self, task: Task, recipe: Recipe, stage: Stage) -> None:
        super().__init__(task, recipe, stage, TargetTableSpec(places=recipe.places, fields=stage.fields), 0)
        self.head = PointerHead(self.example, stage.hidden_size, len(task.candidates))

    def create_memory(self, agent_count: int) -> Memory:
        return TargetTableMemory(self._create_feature_extractor(agent_count), self.coder.prepend_fields)

    def speak(self, features: Tensor, urges: Tensor, own: Tensor, quiet_s: Tensor) -> Outputs:
        messages, outputs = self._select_greedy_message(MessageCandidates(features, urges, own, quiet_s))
        return {**outputs, "subject": messages.subject}

    def read(self, tokens: Tensor) -> Outputs:
        return {"fields": self.coder.predict_fields(tokens)}

    def act(
        self,
        own: Tensor,
        options: Tensor,
        usable: Tensor,
        peers: Tensor,
        about: Tensor,
        ages_s: Tensor,
        mask: Tensor,
        codes: Tensor,
    ) -> Outputs:
        choice, attention = self._select_greedy_action(
            ActorInput(own, options, options, usable, peers, about, ages_s, mask, codes)
        )
        return {"choice": choice, "attention": attention}

    def _create_example_memory(self) -> Memory:
        return TargetTableMemory(self._create_feature_extractor(1), nn.Identity())

    def _create_feature_extractor(self, agent_count: int) -> TargetFeatureExtractor:
        assert self.bundle_spec.board
        return TargetFeatureExtractor(self.task, self.bundle_spec.board, self.bundle_spec.decision_s, agent_count)


class GaussianActor(Actor):
    """Outputs a continuous displacement to the goal, for a task without `gives_notices`."""

    def __init__(self, task: Task, recipe: Recipe, stage: Stage) -> None:
        if not stage.token_values:
            raise InputError(f"token_values: should be 1 or more, since {task.name} has no engineered fields")
        super().__init__(task, recipe, stage, None, count_continuous_features(task) + 1 + stage.token_values)
        self.head = GaussianHead(stage.hidden_size)

    def create_memory(self, agent_count: int) -> Memory:
        return self._wrap_state(self.trigger.threshold.new_zeros(agent_count, self.bundle_spec.state_size))

    def speak(self, observation: Tensor, state: Tensor) -> Outputs:
        memory = self._wrap_state(state)
        messages, outputs = self._select_greedy_message(memory.build_message_candidates(observation))
        memory.record_transmission(messages)
        return {**outputs, "next_state": memory.state}

    def act(
        self, observation: Tensor, tokens: Tensor, ages_s: Tensor, mask: Tensor, senior: Tensor, state: Tensor
    ) -> Outputs:
        memory = self._wrap_state(state)
        step, attention = self._select_greedy_action(
            memory.build_actor_input(observation, tokens, ages_s, mask, senior)
        )
        return {"goal": memory.record_actions(step), "attention": attention}

    def _create_example_memory(self) -> Memory:
        return LastMessageState(
            self.task,
            self.bundle_spec.decision_s,
            nn.Identity(),
            torch.zeros(1, count_continuous_features(self.task) + 2),
        )

    def _wrap_state(self, state: Tensor) -> LastMessageState:
        return LastMessageState(self.task, self.bundle_spec.decision_s, self.coder.encode_values, state)


def make_actor(task: Task, recipe: Recipe, stage: Stage) -> Actor:
    """Return a randomly initialised actor for `task`, with the sizes of `stage` and the timing of `recipe`."""
    return (PointerActor if task.gives_notices else GaussianActor)(task, recipe, stage)
