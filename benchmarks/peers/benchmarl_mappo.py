"""Seconds until BenchMARL's MAPPO reaches a return. `benchmarl_mappo.py defaults|tuned RETURN LIMIT_S SEED`.

VMAS's simple_spread is given the thrust, reward and 25 steps of mpe2's, so that a return means the same as ours.
"""

import json
import sys
import tempfile
import time

import torch
from benchmarl.algorithms import MappoConfig
from benchmarl.environments.vmas.common import VmasClass
from benchmarl.experiment import Experiment, ExperimentConfig
from benchmarl.experiment.callback import Callback
from benchmarl.models.mlp import MlpConfig
from torchrl.envs import VmasEnv
from vmas.scenarios.mpe import simple_spread

STEPS = 25
# Its default rate and discount would take far longer, so it gets better ones too.
TUNED = {
    "on_policy_n_envs_per_worker": 600,
    "on_policy_collected_frames_per_batch": 600 * STEPS,
    "on_policy_n_minibatch_iters": 4,
    "on_policy_minibatch_size": 1000,
    "lr": 3e-3,
    "gamma": 0.9,
}


class Spread(simple_spread.Scenario):
    def process_action(self, agent):
        agent.action.u = 5 * agent.action.u

    def reward(self, agent):
        bodies = self.world.agents, self.world.landmarks
        positions, landmarks = (torch.stack([body.state.pos for body in group], 1) for group in bodies)
        contact_count = ((positions - agent.state.pos[:, None]).norm(dim=-1) < 0.3).sum(1) - 1
        return -(torch.cdist(positions, landmarks).amin(1).sum(1) + contact_count) / 2


class SpreadTask(VmasClass):
    def get_env_fun(self, num_envs, continuous_actions, seed, device):
        return lambda: VmasEnv(Spread(), num_envs=num_envs, continuous_actions=False, seed=seed, **self.config)


class Stopwatch(Callback):
    def __init__(self, target, limit_s):
        super().__init__()
        self.target = target
        self.limit_s = limit_s
        self.frames = 0

    def on_batch_collected(self, batch):
        self.frames += batch.numel()
        mean_return = STEPS * batch["next", "agents", "reward"].mean().item()
        seconds = time.perf_counter() - self.start_time
        if mean_return >= self.target or seconds > self.limit_s:
            print(json.dumps({"seconds": seconds, "return": mean_return, "frames": self.frames}), flush=True)
            sys.exit()


def main(variant, target, limit_s, seed):
    task = SpreadTask("simple_spread", {"max_steps": STEPS})
    config = ExperimentConfig.get_from_yaml()
    model = MlpConfig.get_from_yaml()
    logging_off = {"evaluation": False, "loggers": [], "create_json": False, "max_n_frames": 10**9}
    for key, value in {
        **logging_off,
        "prefer_continuous_actions": False,
        **(TUNED if variant == "tuned" else {}),
    }.items():
        setattr(config, key, value)
    if variant == "tuned":
        model.num_cells = [64, 64]
    with tempfile.TemporaryDirectory() as config.save_folder:
        stopwatch = Stopwatch(target, limit_s)
        experiment = Experiment(task, MappoConfig.get_from_yaml(), model, seed, config, model, [stopwatch])
        stopwatch.start_time = time.perf_counter()
        experiment.run()


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), float(sys.argv[3]), int(sys.argv[4]))
