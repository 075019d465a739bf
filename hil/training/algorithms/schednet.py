"""SchedNet (Kim et al., ICLR 2019): each agent computes a weight from its observation, and the K highest transmit."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from hil.errors import InputError
from hil.link.codec import TokenFormat
from hil.policy.manifest import BundleSpec, TermsFields
from hil.training.algorithms.ppo import PpoTrainer
from hil.training.batches import Batch, stack_batches
from hil.training.distributed import DistributedContext
from hil.training.networks.heads import sample_categorical, sample_gumbel_noise
from hil.training.networks.schednet_agent import SchedNetAgent, Slots
from hil.training.networks.tree import RegressionTree
from hil.training.recipe import Recipe
from hil.training.vector_envs.base import MessageSpec, VectorEnv
from hil.training.vector_envs.drones import DiscreteActionAdapter
from hil.training.vector_envs.factory import DroneEnvFactory, EnvFactory

_WEIGHT_LOGIT_SCALE = 4.0  # Weights lie between 0 and 1, so their unscaled softmax is nearly uniform.
_SATURATION_COEF = 1e-3  # Only differences between weights matter, so without this all can saturate at 0.
_TREE_EPISODES = 64
_TREE_STEPS = 100
_TREE_FIRST_SEED = 2**41


class SchedNetTrainer(PpoTrainer):
    """The critic outputs V(s) and the gain from each agent's transmission. Their scheduled sum is Q(s, w)."""

    def __init__(self, recipe: Recipe, env_factory: EnvFactory, distributed_context: DistributedContext) -> None:
        settings = recipe.schednet
        super().__init__(recipe, settings, env_factory, distributed_context, critic_output_size=2)
        if settings.speakers > self.spaces.agents:
            raise InputError(f"schednet.speakers: should be at most the {self.spaces.agents} agents")
        if settings.arbitration == "central" and isinstance(env_factory, DroneEnvFactory):
            raise InputError("schednet.arbitration: drones have no central scheduler. Use exchange")
        self.settings = settings
        self.agent = SchedNetAgent(self.spaces, settings, recipe.decision_s)
        self.state_size = self.agent.state_size
        terms = replace(self.message_spec.terms, token=TokenFormat(self.agent.token_bits), max_age_s=settings.stale_s)
        self.message_spec = MessageSpec(terms, self.spaces.features + 1)
        self._create_optimizer(settings.learning_rate, self.parameters())

    def run_actor(self, env: VectorEnv, state: Tensor, is_exploring: bool) -> tuple[Tensor, Batch, Tensor]:
        agent = self.agent
        batch_shape = env.features.shape[:2]
        state = state.flatten(0, 1)
        own = agent.build_own_features(env.features.flatten(0, 1), state)
        weights = agent.compute_weights(own, state)
        noise = sample_gumbel_noise(weights)
        bids = weights
        if agent.is_learned and (is_exploring or self.settings.scheduler != "top"):
            # The top K of these are K draws from the softmax without replacement. `top` draws only to explore.
            bids = torch.sigmoid(_WEIGHT_LOGIT_SCALE * (weights - 0.5) + self._temperature * noise)
        token, has_content = agent.encode_token(own, bids)
        if self.settings.arbitration == "central":
            sent = self._schedule_centrally((bids * has_content).view(batch_shape) * ~env.lost).flatten()
        else:
            sent = agent.wins_bid(bids, state) & has_content & ~env.lost.flatten()

        payload = torch.cat((token, own), 1)
        inbox = env.exchange_messages(sent.view(batch_shape), payload.view(*batch_shape, -1))
        slots, state = agent.select_messages(state, sent, payload, *inbox)
        logits = agent.compute_logits(own, agent.decode_messages(slots.payloads), slots)
        columns = {"own": own, "weights": weights, "noise": noise, "sent": sent.float(), **slots._asdict()}
        actor_inputs = {name: torch.unflatten(column, 0, batch_shape) for name, column in columns.items()}
        return logits.view(*batch_shape, -1), actor_inputs, state.view(*batch_shape, -1)

    @torch.no_grad()
    def collect_diagnostics(self, env: VectorEnv, step_count: int) -> Batch:
        """Run the trained policy, and return the columns of `run_actor`, [step, env, agent, ...]."""
        state = self._make_initial_state(env)
        steps = []
        for _ in range(step_count):
            logits, actor_inputs, state = self.run_actor(env, state, is_exploring=False)
            transition = env.step(sample_categorical(logits))
            state = state * ~transition["ended"][:, None, None]
            steps.append(actor_inputs)
        return stack_batches(steps)

    def fit_tree(self, depth: int) -> RegressionTree:
        """Fit a regression tree to the weight generator, on the states that the trained policy visits."""
        samples = self.collect_diagnostics(self.create_evaluation_env(_TREE_EPISODES, _TREE_FIRST_SEED), _TREE_STEPS)
        return RegressionTree(samples["own"].flatten(0, 2), samples["weights"].flatten(), depth)

    def finish_training(self) -> None:
        self._training_progress = 1.0
        if self.settings.tree_depth and self.agent.is_learned:
            self.agent.weight_generator = self.fit_tree(self.settings.tree_depth)

    def build_export_module(self, action_adapter: DiscreteActionAdapter) -> tuple[nn.Module, BundleSpec]:
        bundle_spec = BundleSpec(**TermsFields.dump_terms(self.message_spec.terms), state_size=self.state_size + 1)
        return _DeployedActor(self.agent, action_adapter), bundle_spec

    @property
    def _temperature(self) -> float:
        return float(self.settings.last_temperature**self._training_progress)

    def _schedule_centrally(self, bids: Tensor) -> Tensor:
        """Select the K highest positive bids of each team, [env, agent]. The lower agent index wins a tie."""
        slot_count = self.agent.slot_count
        is_selected = (bids >= bids.topk(slot_count).values[:, -1:]) & (bids > 0)
        return is_selected & (is_selected.cumsum(1) <= slot_count)

    def _recompute_logits(self, batch: Batch) -> tuple[Tensor, Tensor]:
        slots = Slots._make(batch[name] for name in Slots._fields)
        sources = slots.payloads[..., len(self.agent.token_bits) :]
        messages, codec_loss = self.agent.coder.encode_straight_through(sources, slots.filled)
        return self.agent.compute_logits(batch["own"], messages, slots), codec_loss

    def _compute_extra_loss(self, batch: Batch, critic_outputs: Tensor) -> Tensor | float:
        """Fit the gains to the schedule that was used. The weights ascend dQ/dw through a softmax relaxation."""
        if not self.agent.is_learned:
            return 0.0
        settings = self.settings
        gains = critic_outputs[..., 1] - critic_outputs[..., 1].mean(1, keepdim=True)
        gain_loss = functional.mse_loss((gains * batch["sent"]).sum(1), batch["advantages"].mean(1))

        weights = self.agent.weight_generator(batch["own"])[..., 0]
        schedule_logits = _WEIGHT_LOGIT_SCALE * weights
        if settings.scheduler != "top":
            schedule_logits = schedule_logits / self._temperature
        if settings.scheduler == "gumbel":
            schedule_logits = schedule_logits + batch["noise"]
        expected_gain = self.agent.slot_count * (schedule_logits.softmax(1) * gains.detach()).sum(1)
        saturation_loss = _SATURATION_COEF * torch.logit(weights, 1e-6).square().mean()
        return gain_loss + saturation_loss - torch.mean(expected_gain) + settings.weight_penalty * torch.mean(weights)


class _DeployedActor(nn.Module):
    """The exported graphs, whose parameter names are ONNX inputs. The state's last column is `speak`'s `send`."""

    def __init__(self, agent: SchedNetAgent, action_adapter: DiscreteActionAdapter) -> None:
        super().__init__()
        self.agent = agent
        self.action_adapter = action_adapter

    def speak(self, observation: Tensor, state: Tensor) -> dict[str, Tensor]:
        _, weights, token, has_content = self._compute_token(observation, state)
        send = self.agent.wins_bid(weights, state) & has_content
        next_state = torch.cat((state[:, :-1], send[:, None].float()), 1)
        return {"send": send, "token": token, "speaking_weight": weights, "next_state": next_state}

    def act(
        self, observation: Tensor, tokens: Tensor, ages_s: Tensor, mask: Tensor, senior: Tensor, state: Tensor
    ) -> dict[str, Tensor]:
        own, _, token, _ = self._compute_token(observation, state)
        slots, next_state = self.agent.select_messages(state[:, :-1], state[:, -1], token, tokens, ages_s, mask, senior)
        action = self.agent.compute_logits(own, self.agent.decode_messages(slots.payloads), slots).argmax(1)
        goal = self.action_adapter.compute_goals(observation, action)
        return {"goal": goal, "next_state": functional.pad(next_state, (0, 1))}

    def _compute_token(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        own = self.agent.build_own_features(self.action_adapter.compute_features(observation), state)
        weights = self.agent.compute_weights(own, state)
        token, has_content = self.agent.encode_token(own, weights)
        return own, weights, token, has_content
