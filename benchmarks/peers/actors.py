"""Our attention actor and one built from torch's TransformerEncoder, each with seven neighbours."""

import time

import numpy as np
import torch
from torch import nn

from hil.backends.batch.simulator import BatchSimulator
from hil.config.run_config import load_run_config
from hil.link.authenticated_codec import AuthenticatedCodec
from hil.link.codec import Token
from hil.onboard.inbox_view import Heard
from hil.training.networks.layers import OwnTokenAttention, build_mlp

FEATURES = 32
NEIGHBOURS = 7
WIDTH = 64
DEPTH = 2
HEADS = 4
ACTIONS = 5
BATCH = 1024


class StockActor(nn.Module):
    """Has no dropout, and a feed-forward size of 4 * WIDTH instead of 2,048. Both make it faster."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(FEATURES, WIDTH)
        self.head = nn.Linear(WIDTH, ACTIONS)
        layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, dropout=0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, DEPTH, enable_nested_tensor=False)

    def forward(self, tokens, ages_s, mask):
        return self.head(self.encoder(self.embed(tokens), src_key_padding_mask=~mask)[:, 0])


class AttentionActor(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = build_mlp(FEATURES, WIDTH, WIDTH)
        self.reader = build_mlp(FEATURES, WIDTH, WIDTH)
        self.layers = nn.ModuleList(OwnTokenAttention(WIDTH, HEADS) for _ in range(DEPTH))
        self.head = nn.Linear(WIDTH, ACTIONS)

    def forward(self, tokens, ages_s, mask):
        own = self.encoder(tokens[:, 0])
        peers = self.reader(tokens[:, 1:])
        for layer in self.layers:
            own = layer(own, peers, ages_s[:, 1:], mask[:, 1:])[0]
        return self.head(own)


def make_inputs(row_count):
    mask = torch.rand(row_count, 1 + NEIGHBOURS) < 0.8
    mask[:, 0] = True
    return torch.randn(row_count, 1 + NEIGHBOURS, FEATURES), torch.rand(row_count, 1 + NEIGHBOURS), mask


def measure_median_s(function, repeats):
    times = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        function()
        times.append(time.perf_counter() - start_time)
    return float(np.median(times))


def measure_samples_per_s(actor, threads):
    """Return the throughput of a forward pass, a backward pass and an Adam step."""
    optimizer = torch.optim.Adam(actor.parameters(), fused=True)
    batch = make_inputs(BATCH)

    def update_weights():
        optimizer.zero_grad()
        actor(*batch).logsumexp(1).mean().backward()
        optimizer.step()

    torch.set_num_threads(threads)
    return BATCH / measure_median_s(update_weights, 30)


@torch.inference_mode()
def measure_stock_forward_s():
    torch.set_num_threads(1)
    actor = StockActor().eval()
    single_input = make_inputs(1)
    return measure_median_s(lambda: actor(*single_input), 2000)


def measure_decision_s(task):
    """Return the shipped student's time per decision, on one of eight vehicles' inputs from a simulated episode."""
    run_config = load_run_config(task, {"vehicles": 1 + NEIGHBOURS})
    simulator = BatchSimulator(run_config.briefing, run_config.policy.create_policy(run_config.briefing), np.array([0]))
    decisions = []
    while simulator.tick < simulator.timeline.ticks:
        simulator.step()
        if simulator.core.is_deciding:
            decisions.append(
                (simulator.core.observations[:1], Heard(*(part[:1] for part in simulator.core.inbox_view)))
            )
    policy = run_config.policy.create_policy(run_config.briefing)
    codec = AuthenticatedCodec(run_config.policy.terms.token)
    remaining = iter(decisions)
    policy.begin(np.array([0]))

    def run_decision():
        observation, inbox = next(remaining)
        codec.encode(Token(0, 1, policy.speak(observation)[1][0]))
        policy.act(observation, inbox)

    return measure_median_s(run_decision, len(decisions))
