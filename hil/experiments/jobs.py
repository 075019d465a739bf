"""The jobs of suites and sweeps. Each gives the same result wherever it runs."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from hil.backends.base import RunOptions, get_backend
from hil.backends.fault_verifier import count_events_without_tokens
from hil.config.run_config import RunConfig
from hil.errors import InvalidRunError, format_error
from hil.experiments.results import write_invalid_result
from hil.experiments.resume import CODE_DIGEST_FILE, compute_code_digest
from hil.experiments.run import execute_run
from hil.recording.result import Result, serialize_metrics

type Episode = dict[str, float | None]
"""Its seed, its measures, `events_without_effect` and `events_without_tokens`."""


class Job(Protocol):
    @property
    def timeout_s(self) -> float: ...

    def __call__(self) -> Any: ...

    def handle_failure(self, error: InvalidRunError) -> Any:
        """The result to use when the job, or the process that ran it, did not finish."""


@dataclass(frozen=True)
class RunJob:
    """One recorded run."""

    run_config: RunConfig
    backend: str
    directory: Path
    timeout_s: float
    record_ulog: bool = False

    def __call__(self) -> Result:
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            # Computed in the process that flies, since a Ray node may have another installation.
            if code_digest := compute_code_digest(self.run_config, self.backend):
                (self.directory / CODE_DIGEST_FILE).write_text(code_digest)
            return execute_run(self.run_config, self.backend, self.directory, RunOptions(record_ulog=self.record_ulog))
        except OSError as error:
            raise InvalidRunError(format_error(error)) from error

    def handle_failure(self, error: InvalidRunError) -> Result:
        return write_invalid_result(self.run_config, self.backend, self.directory, error)


@dataclass(frozen=True)
class EpisodeBatchJob:
    """Unrecorded runs. `fast` runs them as one batch."""

    run_config: RunConfig
    backend: str
    seeds: range
    messages: str = "intact"
    timeout_s: float = 86_400

    def __call__(self) -> list[Episode]:
        if not get_backend(self.backend).is_batched:
            return [self._run_episode(seed) for seed in self.seeds]
        from hil.backends.batch.message_ablation import MessageAblationPolicy
        from hil.backends.batch.simulator import BatchSimulator

        briefing = self.run_config.briefing
        seeds = np.array(self.seeds)
        policy = self.run_config.policy.create_policy(briefing)
        if self.messages != "intact":
            policy = MessageAblationPolicy(policy, self.messages, seeds)
        simulator = BatchSimulator(briefing, policy, seeds)
        measures = simulator.run_episodes() | simulator.monitor.fault_verifier.count_unobserved()
        return [
            {"seed": seed, **serialize_metrics({name: float(values[world]) for name, values in measures.items()})}
            for world, seed in enumerate(self.seeds)
        ]

    def handle_failure(self, error: InvalidRunError) -> list[Episode]:
        raise error

    def _run_episode(self, seed: int) -> Episode:
        with tempfile.TemporaryDirectory() as directory:
            result = execute_run(self.run_config.with_seed(seed), self.backend, Path(directory))
        if result.error and not result.events_without_effect:
            raise InvalidRunError(f"seed {seed}: {result.error}")
        return {
            "seed": seed,
            **result.measures,
            "events_without_effect": len(result.events_without_effect),
            "events_without_tokens": count_events_without_tokens(result.notes),
        }
