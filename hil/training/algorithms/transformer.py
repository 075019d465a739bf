"""The distributed Transformer in a game or a user's environment. For drone tasks, see `dagger_ppo`."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from hil.link.codec import TokenFormat
from hil.training.algorithms.ppo import PpoTrainer
from hil.training.batches import Batch
from hil.training.distributed import DistributedContext
from hil.training.networks.layers import OwnTokenAttention, build_mlp
from hil.training.networks.token_codec import TokenCodec
from hil.training.recipe import Recipe, Stage
from hil.training.vector_envs.base import MessageSpec, VectorEnv
from hil.training.vector_envs.factory import EnvFactory

_ATTENTION_HEAD_COUNT = 4


class TransformerTrainer(PpoTrainer):
    """Every agent transmits at every step. With `token_values: 0` none does, and this is plain MAPPO."""

    def __init__(self, recipe: Recipe, env_factory: EnvFactory, distributed_context: DistributedContext) -> None:
        settings = recipe.ppo
        super().__init__(recipe, settings, env_factory, distributed_context)
        hidden_size = settings.hidden_size
        feature_count = self.spaces.features
        self._token_value_count = settings.token_values
        self.encoder = build_mlp(feature_count, hidden_size, hidden_size)
        self.head = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(hidden_size, self.spaces.actions))
        if settings.token_values:
            stage = Stage(width=hidden_size, token_values=settings.token_values, token_bits=settings.token_bits)
            self.coder = TokenCodec(stage, (), feature_count)
            self.reader = build_mlp(settings.token_values, hidden_size, hidden_size)
            self.attention = OwnTokenAttention(hidden_size, _ATTENTION_HEAD_COUNT)
            token_format = TokenFormat(TokenCodec.get_token_bits(stage, ()))
            terms = replace(self.message_spec.terms, token=token_format, max_age_s=settings.stale_s)
            self.message_spec = MessageSpec(terms, feature_count)
        self._create_optimizer(settings.learning_rate, self.parameters())

    def run_actor(self, env: VectorEnv, state: Tensor, is_exploring: bool) -> tuple[Tensor, Batch, Tensor]:
        features = env.features
        if not self._token_value_count:
            return self.head(self.encoder(features)), {}, state
        inbox = env.exchange_messages(~env.lost, torch.cat((self.coder.encode_token(features), features), -1))
        payloads, ages_s, mask, _ = (torch.unflatten(rows, 0, features.shape[:2]) for rows in inbox)
        codes, sources = payloads.tensor_split([self._token_value_count], -1)
        logits = self._compute_logits(features, self.coder.decode_values(codes), ages_s, mask)
        return logits, {"sources": sources, "ages_s": ages_s, "mask": mask}, state

    def _recompute_logits(self, batch: Batch) -> tuple[Tensor, Tensor]:
        features = batch["features"]
        if not self._token_value_count:
            return self.head(self.encoder(features)), features.new_zeros(())
        token_values, codec_loss = self.coder.encode_straight_through(batch["sources"], batch["mask"])
        return self._compute_logits(features, token_values, batch["ages_s"], batch["mask"]), codec_loss

    def _compute_logits(self, features: Tensor, token_values: Tensor, ages_s: Tensor, mask: Tensor) -> Tensor:
        inputs = self.encoder(features), self.reader(token_values), ages_s, mask
        embeddings, _ = self.attention(*(tensor.flatten(0, 1) for tensor in inputs))
        return torch.unflatten(self.head(embeddings), 0, features.shape[:2])
