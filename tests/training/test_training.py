"""The Transformer on drone tasks: DAgger, PPO, byte budgets, checkpoints and distillation."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from helpers import HIL, ROOT, create_simulator, find_free_port, is_slow, wait_until, write_scenario
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.testing import CliRunner

import hil
from hil.backends.batch.simulator import BatchSimulator
from hil.cli.app import app
from hil.training import budget, checkpoint
from hil.training.algorithms.dagger_ppo import DaggerPpoTrainer, Experts
from hil.training.curriculum import Curriculum
from hil.training.distillation import DistillationPipeline
from hil.training.export import create_torch_policy
from hil.training.recipe import Stage, load_recipe

TINY_STAGE = {
    "width": 16,
    "imitation_rounds": 1,
    "ppo_rounds": 2,
    "episodes": 8,
    "imitation_updates": 5,
    "ppo_updates": 2,
}


def write_recipe(scenario, **keys):
    fields = {"scenario": scenario.name, "variety": {"vehicles": [3], "area_scales": [1]}, **keys}
    Path("quick.yaml").write_text(yaml.safe_dump(fields))
    return "quick.yaml"


def create_trainer(recipe):
    pipeline = DistillationPipeline(*load_recipe(recipe), Path("runs"), None)
    curriculum = Curriculum(pipeline.briefing, pipeline.recipe.variety, pipeline.recipe.student, Path())
    experts = Experts(pipeline.create_teacher_expert(), pipeline.find_expert("scripted-silent", Path(), ""))
    trainer = DaggerPpoTrainer(
        pipeline.recipe, pipeline.recipe.student, curriculum, experts, pipeline.distributed_context
    )
    return trainer, pipeline.briefing


def evaluate_actor(actor, briefing):
    policy = create_torch_policy(actor, actor.task, actor.bundle_spec)
    return BatchSimulator(briefing, policy, np.arange(100)).run_episodes()


def write_formation_recipe(**stages):
    """The formation task has the smallest graphs, which export fastest."""
    return write_recipe(write_scenario(task="formation", duration_s=8), decision_s=0.5, **stages)


def test_ppo_learns_without_imitation():
    scenario = write_scenario(task="delivery", duration_s=30, rules={"deadline_s": 30, "range_m": 20}, vehicles=4)
    stage = {"imitation_rounds": 0, "ppo_rounds": 9, "episodes": 128, "ppo_rate": 0.004, "ppo_batch": 512}
    stage["trigger"] = "learned"
    trainer, briefing = create_trainer(write_recipe(scenario, student=stage))
    before = evaluate_actor(trainer.actor, briefing)["score"].mean()
    for _ in range(9):
        metrics = trainer.run_iteration()
    assert evaluate_actor(trainer.actor, briefing)["score"].mean() > max(before + 0.2, 0.5)
    assert 0 < metrics["explained_variance"] <= 1
    for prefix in ("", "transmit/"):
        assert metrics[f"{prefix}approx_kl"] > 0
        assert metrics[f"{prefix}entropy"] > 0
        assert 0 <= metrics[f"{prefix}clip_fraction"] < 1


@is_slow
def test_student_of_a_user_policy_scores_lower_on_blackout_link():
    scenario = write_scenario(duration_s=60, area={"north_m": 150, "east_m": 150})
    stage = {"imitation_rounds": 4, "ppo_rounds": 0, "episodes": 64, "imitation_updates": 80, "budget_bytes": 400}
    recipe = write_recipe(scenario, student=stage, variety={"vehicles": [3], "area_scales": [1], "deaf_share": 0})
    student = hil.distill(recipe, teacher=f"{ROOT}/examples/own_policy/recurrent.py:CallHome")
    assert "recurrent.py" in hil.check(student)["made_by"]["learned_from"][0]
    comm, no_comm = (
        create_simulator(scenario, range(200), policy=student, link=link).run_episodes()
        for link in ("lossy20", "blackout")
    )
    assert np.mean(comm["score"] - no_comm["score"]) > 0.1
    assert comm["bytes_on_air"].mean() < 1.1 * 400


@pytest.mark.parametrize("trigger", ["interval", "event", "learned"])
def test_calibrated_trigger_meets_its_byte_budget(trigger):
    scenario = write_scenario(task="formation", duration_s=30)
    trainer, briefing = create_trainer(
        write_recipe(scenario, expert="scripted-silent", decision_s=0.5, student={"trigger": trigger})
    )
    mean_bytes = []
    for budget_bytes in (60, 150):
        budget.calibrate_threshold(trainer.actor, briefing, budget_bytes, 30)
        mean_bytes.append(evaluate_actor(trainer.actor, briefing)["bytes_on_air"].mean())
    assert 0 < mean_bytes[0] <= 63 < mean_bytes[1] <= 155


def test_link_budget_is_half_of_the_duty_cycle_limit():
    scenario = hil.config.run_config.load_run_config("rescue").scenario
    tokens = 4 * 180 * 0.01 / (hil.link_airtime("lora-eu", 5)["airtime_ms"] / 1e3)
    assert budget.compute_link_budget("lora-eu", scenario, 5, 1) == pytest.approx(5 * tokens / 2, abs=1)


@is_slow
def test_killed_training_resumes_and_keeps_finished_bundles():
    recipe = write_formation_recipe(
        silent={**TINY_STAGE, "trigger": "never"}, teacher={**TINY_STAGE, "trigger": "always", "ppo_rounds": 12}
    )
    checkpoint_path = Path("runs/quick/training/teacher/checkpoint.npz")
    with subprocess.Popen([*HIL, "train", recipe]) as process:
        wait_until(lambda: checkpoint_path.exists() or process.poll() is not None, 280)
        process.send_signal(signal.SIGKILL)
    silent_mtime_ns = Path("runs/quick/silent/manifest.json").stat().st_mtime_ns
    iterations = []
    teacher = hil.train(recipe, progress=lambda line, done, total: iterations.append(done))
    assert iterations[0] > 1
    assert iterations[-1] == 13
    assert Path("runs/quick/silent/manifest.json").stat().st_mtime_ns == silent_mtime_ns
    assert hil.check(teacher)["made_by"]["learned_from"][1] == hil.check("runs/quick/silent")["sha256"]
    metrics = EventAccumulator(str(checkpoint_path.parent), purge_orphaned_data=False).Reload()
    assert {"score", "bytes_on_air", "token_age_s", "tokens_sent/vehicle_3"} <= set(metrics.Tags()["scalars"])
    assert 13 in [event.step for event in metrics.Scalars("score")]

    with pytest.raises(hil.InputError, match="never overwritten"):
        hil.train(write_formation_recipe(silent={**TINY_STAGE, "trigger": "never", "width": 24}))


def test_checkpoint_resumes_ppo_exactly(short):
    recipe = write_recipe(short, student={**TINY_STAGE, "ppo_rounds": 3, "trigger": "learned"})
    path = Path("checkpoint.npz")
    first, _ = create_trainer(recipe)
    second, _ = create_trainer(recipe)
    for _ in range(3):
        first.run_iteration()
    checkpoint.save_checkpoint(first, {"recipe": 1}, path)
    checkpoint.restore_checkpoint(second, checkpoint.read_checkpoint(path, {"recipe": 1}))
    assert first.run_iteration() == second.run_iteration()
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)

    with pytest.raises(hil.InputError, match="another recipe"):
        checkpoint.read_checkpoint(path, {"recipe": 2})
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(hil.InputError, match="not a whole checkpoint"):
        checkpoint.read_checkpoint(path, {"recipe": 1})


@is_slow
def test_torchrun_processes_share_weights_and_produce_a_curve():
    recipe = write_formation_recipe(student={**TINY_STAGE, "trigger": "interval"})
    Path("worker.py").write_text(
        "import json, os, pathlib, hil\n"
        "from hil.training.algorithms.dagger_ppo import DaggerPpoTrainer\n"
        "run_iteration = DaggerPpoTrainer.run_iteration\n"
        "def spy(self):\n"
        "    metrics = run_iteration(self)\n"
        "    state = [metrics['score'], [tensor.sum().item() for tensor in self.state_dict().values()]]\n"
        "    pathlib.Path(f'rank{os.environ[\"RANK\"]}.json').write_text(json.dumps(state))\n"
        "    return metrics\n"
        "DaggerPpoTrainer.run_iteration = spy\n"
        f"curve = hil.distill_curve('{recipe}', [40, 100], teacher='scripted', seeds=20)\n"
        "pathlib.Path('curve.json').write_text(json.dumps(curve))\n"
    )
    address = ("--master-addr", "127.0.0.1", "--master-port", str(find_free_port()))
    torchrun = (sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", *address)
    subprocess.run([*torchrun, "worker.py"], check=True, timeout=280)
    (score, weights), (other_score, other_weights) = (
        json.loads(Path(f"rank{rank}.json").read_text()) for rank in (0, 1)
    )
    assert weights == other_weights
    assert score != other_score
    silent, small, large, _ = (row["bytes_on_air"] for row in json.loads(Path("curve.json").read_text())["rows"])
    assert silent == 0 < small <= 40 < large <= 100


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--budget", "1,000"), "commas separate"),
        (("--budget", "-5"), "budget_bytes"),
        (("--teacher", "x.py"), "names no class"),
    ],
)
def test_invalid_distill_option_is_named(arguments, message):
    result = CliRunner().invoke(app, ["distill", "rescue", *arguments])
    assert result.exit_code == 2
    assert message in result.stderr
    assert not Path("runs").exists()


@pytest.mark.parametrize("task", hil.built_in()["tasks"])
def test_shipped_bundles_match_the_shipped_recipe(task):
    recipe, _ = load_recipe(task)
    directories = [ROOT / "models" / task / role for role in ("silent", "teacher", "student")]
    manifests = [hil.check(directory) for directory in directories]
    silent, teacher, student = manifests
    assert student["made_by"]["learned_from"] == [recipe.student.expert or teacher["sha256"], silent["sha256"]]
    for directory, manifest in zip(directories, manifests, strict=True):
        assert Stage(**manifest["made_by"]["stage"]) == getattr(recipe, directory.name)
        assert manifest["made_by"]["recipe"].items() <= recipe.model_dump(mode="json").items()
        assert sum(path.stat().st_size for path in directory.iterdir()) < 1e6
    assert teacher["token_bits"] == [32] * 32
    assert teacher["decision_s"] == student["decision_s"] >= 0.5
