"""World-steps a second of a VMAS scenario, under random actions. `vmas_steps.py SCENARIO AGENTS WORLDS...`."""

import json
import sys
import time

import vmas


def measure_steps_per_s(scenario, agent_count, world_count):
    environment = vmas.make_env(scenario, world_count, continuous_actions=False, n_agents=agent_count, seed=0)
    actions = environment.get_random_actions()
    environment.step(actions)
    step_count = 0
    start_time = time.perf_counter()
    while time.perf_counter() - start_time < 2:
        environment.step(actions)
        step_count += world_count
    return step_count / (time.perf_counter() - start_time)


if __name__ == "__main__":
    print(
        json.dumps(
            {
                world_count: measure_steps_per_s(sys.argv[1], int(sys.argv[2]), int(world_count))
                for world_count in sys.argv[3:]
            }
        )
    )
