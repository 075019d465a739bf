"""Layers and tensor helpers that the networks share."""

import math

import torch
from torch import Tensor, nn

from hil.policy.transmit_logits import MASKED


def build_mlp(input_size: int, hidden_size: int, output_size: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(input_size, hidden_size), nn.ReLU(inplace=True), nn.Linear(hidden_size, output_size))


def build_deep_mlp(input_size: int, hidden_size: int, output_size: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(input_size, hidden_size), nn.ReLU(inplace=True), *build_mlp(hidden_size, hidden_size, output_size)
    )


def zero_last_layer(network: nn.Sequential) -> nn.Sequential:
    for parameter in network[-1].parameters():
        nn.init.zeros_(parameter)
    return network


def apply_symlog(values: Tensor) -> Tensor:
    """Return sign(x) * log(1 + |x|): linear near zero, and compressing large counts and durations."""
    return values.sign() * (values.abs() + 1).log()


def compute_length(north: Tensor, east: Tensor) -> Tensor:
    # A clamp, because the ONNX exporter optimises away an added constant of 1e-12.
    return (north * north + east * east).clamp(min=1e-12).sqrt()


def to_one_hot(index: Tensor, class_count: int) -> Tensor:
    return index[..., None] == torch.arange(class_count, device=index.device)


def gather_rows(rows: Tensor, index: Tensor) -> Tensor:
    """Select `index`, [agent], from `rows`, [agent, choice, value]. Returns [agent, value]."""
    return rows.gather(1, index[:, None, None].expand(-1, 1, rows.shape[2]))[:, 0]


def gather_values(values: Tensor, choices: Tensor) -> Tensor:
    """Select `choices`, [...], from `values`, [..., choice]. Returns [...]."""
    return values.gather(-1, choices[..., None])[..., 0]


def prepend_empty_slot(inbox_tensor: Tensor) -> Tensor:
    """Insert a slot of zeros at index 0 of the neighbour axis of [agent, neighbour, ...]."""
    return torch.cat((inbox_tensor.new_zeros((inbox_tensor.shape[0], 1, *inbox_tensor.shape[2:])), inbox_tensor), 1)


def score_usable(score: nn.Module, projection: nn.Module, rows: Tensor, context: Tensor, usable: Tensor) -> Tensor:
    """Return `score(projection(rows) + context)`, [agent, choice], and `MASKED` where `usable` is false.

    `rows` is [agent, choice, feature]. Most rows are unusable, so training skips them. An exported graph cannot.
    """
    if torch.compiler.is_exporting():
        return torch.where(usable, score(projection(rows) + context[:, None])[..., 0], MASKED)
    agents, choices = usable.nonzero().unbind(1)
    scores = score(projection(rows[agents, choices]) + context.index_select(0, agents))[:, 0]
    return rows.new_full(usable.shape, MASKED).index_put((agents, choices), scores)


class OwnTokenAttention(nn.Module):
    """Multi-head attention with one query, the agent's own embedding, at a tenth of a full encoder layer's cost.

    The own embedding is also a key, and is never masked.
    """

    def __init__(self, hidden_size: int, head_count: int) -> None:
        super().__init__()
        self.heads = head_count
        self.head_size = hidden_size // head_count
        self.norm = nn.LayerNorm(hidden_size)
        self.query = nn.Linear(hidden_size, hidden_size)
        self.key = nn.Linear(hidden_size, hidden_size, bias=False)
        self.value = nn.Linear(hidden_size, hidden_size)
        self.age_discount = nn.Parameter(torch.full((head_count,), 0.1))
        self.update = build_mlp(2 * hidden_size, hidden_size, hidden_size)

    def forward(self, own: Tensor, peers: Tensor, ages_s: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Attend to the peers, with a learned penalty per second of message age.

        Args:
            own: The agent's embedding, [agent, hidden_size].
            peers: The embeddings of its inbox, [agent, neighbour, hidden_size].
            ages_s: Message ages, [agent, neighbour].
            mask: True for the slots that hold a message, [agent, neighbour].

        Returns:
            The updated `own`, and the attention weights averaged over the heads, [agent, neighbour].
        """
        normed = self.norm(own)
        sequence = torch.cat((normed[:, None], peers), 1)
        # The key and value projections are folded into the query and the output, instead of applied per neighbour.
        keys, values = (layer.weight.view(self.heads, self.head_size, -1) for layer in (self.key, self.value))
        head_queries = self.query(normed).unflatten(1, (self.heads, -1)).transpose(0, 1)
        queries = head_queries @ (keys / math.sqrt(self.head_size))
        scores = (queries.transpose(0, 1) @ sequence.mT).permute(2, 0, 1)
        bias = torch.where(mask.T[..., None], -ages_s.T[..., None] * self.age_discount.abs(), MASKED)
        weights = (scores + nn.functional.pad(bias, (0, 0, 0, 0, 1, 0))).contiguous().softmax(0).permute(1, 2, 0)
        head_outputs = (weights.contiguous() @ sequence).transpose(0, 1) @ values.mT
        pooled = head_outputs.transpose(0, 1).flatten(1) + self.value.bias
        return own + self.update(torch.cat((normed, pooled), -1)), weights[..., 1:].mean(1)
