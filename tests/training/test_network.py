"""The actor's components, with randomly initialised weights."""

import numpy as np
import pytest
import torch
from helpers import ROOT

from hil.backends.batch.simulator import BatchSimulator
from hil.config.run_config import load_run_config
from hil.link.codec import TokenFormat
from hil.onboard.inbox_view import Heard
from hil.policy.manifest import read_manifest
from hil.tasks.registry import load_tasks
from hil.tasks.rescue import RESCUE
from hil.tasks.spec import Common, Notice
from hil.training import export
from hil.training.networks.actor import make_actor
from hil.training.networks.token_codec import TokenCodec
from hil.training.recipe import Stage, load_recipe


def make_student_actor(task, seed=0, **changes):
    torch.manual_seed(seed)
    recipe = load_recipe(task)[0]
    return make_actor(load_tasks()[task], recipe, Stage(**{**recipe.student.model_dump(), **changes})).eval()


@pytest.fixture(scope="module")
def exported_bundle(tmp_path_factory):
    actor = make_student_actor("delivery", token_values=6, top_k=2)
    return actor, export.write_bundle(actor, actor.task, actor.bundle_spec, tmp_path_factory.mktemp("bundle"), {})


@pytest.mark.parametrize("neighbours", [0, 1, 63])
def test_onnx_matches_torch(exported_bundle, neighbours):
    actor, directory = exported_bundle
    different_actor = make_student_actor("delivery", 1, token_values=6, top_k=2)
    assert export.measure_parity_error(actor, actor.task, read_manifest(directory), directory, neighbours) < 1e-4
    assert (
        export.measure_parity_error(different_actor, actor.task, read_manifest(directory), directory, neighbours) > 1e-2
    )


def test_bundle_contains_no_local_paths(exported_bundle):
    assert not any(str(ROOT).encode() in path.read_bytes() for path in exported_bundle[1].iterdir())


@pytest.mark.parametrize("task", ["delivery", "formation"])
def test_actions_are_invariant_to_neighbour_order_and_masked_slots(task):
    actor = make_student_actor(task)
    order = [3, 0, 4, 2, 1]
    had_partial_inbox = False
    policy, permuted_policy = (export.create_torch_policy(actor, actor.task, actor.bundle_spec) for _ in range(2))
    simulator = BatchSimulator(
        load_run_config(task, {"vehicles": 6, "policy": "scripted"}).briefing, policy, np.arange(4)
    )
    permuted_policy.begin(np.arange(24) % 6)
    for _ in range(400):
        simulator.step()
        core = simulator.core
        if core.is_deciding:
            tokens, ages, mask, sender_has_lower_id = core.inbox_view
            corrupted = (
                np.where(mask[..., None], tokens, np.nan),
                np.where(mask, ages, 99),
                mask,
                sender_has_lower_id ^ ~mask,
            )
            permuted_policy.speak(core.observations)
            goals = permuted_policy.act(
                core.observations, Heard(*(np.ascontiguousarray(part[:, order]) for part in corrupted))
            )
            np.testing.assert_allclose(goals, core.actions, atol=1e-5)
            np.testing.assert_allclose(permuted_policy.attention, policy.attention[:, order], atol=1e-5)
            had_partial_inbox |= mask.any() and not mask.all()
    assert had_partial_inbox


@pytest.mark.parametrize("top_k", [None, 3])
@pytest.mark.parametrize("bits", [1, 2, 4, 8])
def test_straight_through_values_equal_decoded_tokens(bits, top_k):
    torch.manual_seed(bits)
    stage = Stage(token_values=8, token_bits=bits, top_k=top_k)
    coder = TokenCodec(stage, (7, 7, 2), 12)
    sources = torch.rand(50, 12)
    tokens = coder.encode_token(sources).detach()
    widths = TokenCodec.get_token_bits(stage, (7, 7, 2))
    assert TokenFormat(widths).can_encode(tokens.numpy()).all()
    assert sum(widths) == 16 + (top_k * (bits + 3) if top_k else 8 * bits)
    fields = tokens[:, :3] / torch.tensor([127, 127, 3])
    values = coder.decode_values(tokens[:, 3:])
    received, _ = coder.encode_straight_through(sources, torch.ones(50))
    torch.testing.assert_close(received, values)
    assert ((fields - sources[:, :3]).abs() <= 0.5 / torch.tensor([127, 127, 3]) + 1e-6).all()
    assert ((values != 0).sum(1) == (top_k or 8)).all()
    assert torch.autograd.grad(received.sum(), coder.encoder.linear_path.weight)[0].abs().sum() > 0


class AgentPair:
    """Two stationary `rescue` agents. The second receives the first agent's latest token."""

    def __init__(self):
        actor = make_student_actor("rescue", trigger="event")
        self.policy = export.create_torch_policy(actor, RESCUE, actor.bundle_spec)
        self.last_token = None
        self.policy.begin(np.arange(2))

    def step(self, required_count=None, detector=0):
        observations = np.zeros((2, RESCUE.observation_size), np.float32)
        observations[:, Common.MAP_UNIT_HM] = 1.5
        observations[:, Common.TIME_LEFT] = 0.5
        observations[:, RESCUE.first_candidate] = 1
        if required_count is not None:
            observations[detector, RESCUE.first_notice :][: Notice.NEED + 1] = 1, 0.5, -0.25, required_count
        sending, tokens = self.policy.speak(observations)
        if sending[0]:
            self.age = 0
            self.last_token = tokens[0]
        else:
            self.age += 1
        mask = np.array([[False], [True]])
        ages = np.full((2, 1), self.age, np.float32)
        self.policy.act(observations, Heard(np.tile(self.last_token, (2, 1, 1)), ages, mask, mask))
        slots = self.policy._feature_extractor._slots[1]
        return np.round(slots[slots["used"] > 0][["north", "east", "need"]].tolist(), 1).tolist()


def test_detection_reaches_peer_target_table_and_heartbeat_does_not():
    pair = AgentPair()
    assert pair.step() == []
    assert pair.step(required_count=2) == [pytest.approx([0.5, -0.25, 2], abs=0.06)]
    assert pair.step(required_count=0)[0][2] == 0


def test_repeated_stale_request_does_not_reopen_completed_target():
    pair = AgentPair()
    pair.step()
    pair.step(required_count=2)
    assert pair.step(required_count=0, detector=1)[0][2] == 0
    repeats = [(pair.step()[0][2], pair.age) for _ in range(20)]
    assert any(age == 0 for _, age in repeats)
    assert all(required_count == 0 for required_count, _ in repeats)
