"""The token's encoder and decoder. A token is engineered fields followed by learned values, as codes or floats."""

import torch
from torch import Tensor, nn

from hil.link.codec import FLOAT_BITS
from hil.policy.scripted.parts import count_bits
from hil.training.networks.layers import build_mlp, to_one_hot
from hil.training.recipe import Stage


class SkipMlp(nn.Module):
    """An MLP with a linear skip connection, which preserves a position more precisely than a few hidden units."""

    def __init__(self, input_size: int, hidden_size: int, output_size: int) -> None:
        super().__init__()
        self.linear_path = nn.Linear(input_size, output_size)
        self.mlp_path = build_mlp(input_size, hidden_size, output_size)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.linear_path(inputs) + self.mlp_path(inputs)
        return outputs


class TokenCodec(nn.Module):
    """Encodes `sources`, [..., source_size]: a message candidate's features, then the sender's own.

    A source starts with the engineered fields, scaled to [0, 1]. `field_bits` is the bit width of each.
    """

    max_field_codes: Tensor

    def __init__(self, stage: Stage, field_bits: tuple[int, ...], source_size: int) -> None:
        super().__init__()
        self._stage = stage
        self._field_count = len(field_bits)
        self.source_size = source_size
        self._sent_field_count = 0 if stage.fields.sent == "never" else len(field_bits)
        self.register_buffer("max_field_codes", torch.tensor([2.0**bits - 1 for bits in field_bits]), persistent=False)
        self.encoder = SkipMlp(source_size, stage.hidden_size, stage.token_values) if stage.token_values else None
        self.field_reader = (
            SkipMlp(stage.token_values, stage.hidden_size, self._field_count)
            if self._sent_field_count < self._field_count
            else None
        )

    @staticmethod
    def get_token_bits(stage: Stage, field_bits: tuple[int, ...]) -> tuple[int, ...]:
        sent_field_bits = {"packed": field_bits, "floats": (FLOAT_BITS,) * len(field_bits), "never": ()}[
            stage.fields.sent
        ]
        value_count = stage.top_k or stage.token_values
        index_count = stage.top_k or 0
        return *sent_field_bits, *(stage.token_bits,) * value_count, *(count_bits(stage.token_values),) * index_count

    def encode_values(self, sources: Tensor) -> Tensor:
        """Return the unquantised learned values. The codec's loss keeps them within [-1, 1]."""
        return self.encoder(sources) if self.encoder else sources[..., :0]

    def encode_token(self, sources: Tensor) -> Tensor:
        fields = sources[..., : self._sent_field_count]
        parts = []
        if self._sent_field_count:
            parts.append((fields * self.max_field_codes).round() if self._stage.fields.sent == "packed" else fields)
        return torch.cat((*parts, *self._quantize_values(self.encode_values(sources))), -1)

    def predict_fields(self, tokens: Tensor) -> Tensor:
        """Estimate the engineered fields from the learned values, for a token that does not carry them."""
        assert self.field_reader
        fields: Tensor = self.field_reader(self.decode_values(tokens)) / 2 + 0.5
        return fields

    def prepend_fields(self, tokens: Tensor) -> Tensor:
        """Return tokens that start with the engineered fields: as transmitted, or else predicted."""
        return torch.cat((self.predict_fields(tokens), tokens), -1) if self.field_reader else tokens

    def encode_straight_through(self, sources: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Quantise and decode the learned values, with a straight-through gradient.

        Returns:
            The values as a receiver decodes them, and the range and reconstruction loss averaged over `mask`.
        """
        values = self.encode_values(sources)
        if not self.encoder:
            return values, values.sum()
        received = values + (self.decode_values(torch.cat(self._quantize_values(values), -1)) - values).detach()
        losses = (values.abs() - 1).relu().mean(-1)
        if self.field_reader:
            field_errors = self.field_reader(received) - (2 * sources[..., : self._field_count] - 1)
            # The error of a field with more bits has a larger weight.
            losses = losses + (field_errors.abs() * self.max_field_codes.sqrt()).sum(-1) / 4
        return received, (losses * mask).sum() / mask.sum().clamp(min=1)

    def _quantize_values(self, values: Tensor) -> list[Tensor]:
        stage = self._stage
        indices = []
        if stage.top_k:
            top_indices = values.abs().topk(stage.top_k).indices
            values = values.gather(-1, top_indices)
            indices = [top_indices.float()]
        if stage.token_bits != FLOAT_BITS:
            values = ((values.clamp(-1, 1) + 1) * ((2**stage.token_bits - 1) / 2)).round()
        return [values, *indices] if stage.token_values else []

    def decode_values(self, codes: Tensor) -> Tensor:
        """Return the learned values from `codes`, the part of a token that follows its fields."""
        stage = self._stage
        values = codes[..., : stage.top_k]
        values = values.clamp(-2, 2) if stage.token_bits == FLOAT_BITS else values * (2 / (2**stage.token_bits - 1)) - 1
        if stage.top_k:
            return (values[..., None] * to_one_hot(codes[..., stage.top_k :], stage.token_values)).sum(-2)
        return values
