"""Environment steps per CPU second, for `SwarmEnv` and for `SwarmVectorEnv` at several batch sizes.

A step is one decision of a whole team in one episode. The time includes resets, and excludes sampling the actions.
"""

import argparse
import time

import hil

ACTION_POOL_SIZE = 32


def measure_parallel_env(scenario, link, duration_s):
    env = hil.SwarmEnv(scenario, link=link)
    for index, agent in enumerate(env.possible_agents):
        env.action_space(agent).seed(index)
    action_pool = [
        {agent: env.action_space(agent).sample() for agent in env.possible_agents} for _ in range(ACTION_POOL_SIZE)
    ]

    def run_episode():
        env.reset()
        step_count = 0
        while env.agents:
            env.step(action_pool[step_count % ACTION_POOL_SIZE])
            step_count += 1
        return step_count

    return measure_step_rate(run_episode, duration_s)


def measure_vector_env(scenario, link, duration_s, num_envs):
    env = hil.SwarmVectorEnv(scenario, num_envs, link=link)
    env.action_space.seed(0)
    action_pool = [env.action_space.sample() for _ in range(ACTION_POOL_SIZE)]

    def run_episodes():
        env.reset()
        step_count = 0
        is_terminated = False
        while not is_terminated:
            _, _, terminations, _, _ = env.step(action_pool[step_count % ACTION_POOL_SIZE])
            is_terminated = terminations.all()
            step_count += 1
        return step_count * num_envs

    return measure_step_rate(run_episodes, duration_s)


def measure_step_rate(run_episodes, duration_s):
    run_episodes()  # Loads or compiles the kernels.
    step_count = 0
    start_s = time.process_time()
    while time.process_time() - start_s < duration_s:
        step_count += run_episodes()
    return step_count / (time.process_time() - start_s)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", nargs="?", default="rescue")
    parser.add_argument("--link", help="replaces the scenario's")
    parser.add_argument("--num-envs", type=int, nargs="*", default=[64, 256, 1024])
    parser.add_argument("--seconds", type=float, default=2, help="minimum CPU time of each measurement")
    options = parser.parse_args()
    arguments = options.scenario, options.link, options.seconds
    print(f"| `SwarmEnv` | 1 | {measure_parallel_env(*arguments):,.0f} |", flush=True)
    for num_envs in options.num_envs:
        print(f"| `SwarmVectorEnv` | {num_envs} | {measure_vector_env(*arguments, num_envs):,.0f} |", flush=True)


if __name__ == "__main__":
    main()
