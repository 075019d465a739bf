"""The base of every trainer: a module that runs seeded iterations, between which it can be checkpointed."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from hil.training.distributed import DistributedContext

type Metrics = dict[str, float]

_MAX_GRADIENT_NORM = 1.0


class Trainer(nn.Module, ABC):
    """Holds the networks and their optimizer. `checkpoint` stores modules and buffers by name.

    Args:
        seed: Seeds the initial weights and every iteration.
        iteration_count: The number of iterations in the whole training.
        distributed_context: The processes that average their gradients, and this one's device.
    """

    finished_iterations: Tensor
    optimizer: torch.optim.Optimizer

    def __init__(self, seed: int, iteration_count: int, distributed_context: DistributedContext) -> None:
        super().__init__()
        torch.set_num_threads(1)  # Faster at these sizes, and gives the same weights on any number of cores.
        torch.manual_seed(seed)
        self.iteration_count = iteration_count
        self.distributed_context = distributed_context
        self._seed = seed
        self.register_buffer("finished_iterations", torch.tensor(0))

    def run_iteration(self) -> Metrics:
        """Run the next iteration, whose random draws depend only on the seed, its index and the process's rank."""
        iteration = int(self.finished_iterations)
        rng = np.random.default_rng((self._seed, iteration, self.distributed_context.rank))
        torch.manual_seed(rng.integers(2**62))
        # Denormal floats are slow. The setting applies to the whole thread, so it is restored for the caller.
        torch.set_flush_denormal(True)
        try:
            metrics = self._train_iteration(iteration, rng)
        finally:
            torch.set_flush_denormal(False)
        self.finished_iterations += 1
        return metrics

    @abstractmethod
    def _train_iteration(self, iteration: int, rng: np.random.Generator) -> Metrics: ...

    def _create_optimizer(self, learning_rate: float, *parameter_groups: Iterable[Tensor]) -> None:
        """Move the networks to the device and create Adam. Call it after constructing every network."""
        self.to(self.distributed_context.device)
        groups = [{"params": list(parameters)} for parameters in parameter_groups]
        self.optimizer = torch.optim.Adam(groups, learning_rate, fused=True)

    def _set_learning_rate(self, initial_rate: float, training_progress: float) -> None:
        """Anneal the first group's rate by a cosine, to 6% of `initial_rate` when `training_progress` is 1."""
        self.optimizer.param_groups[0]["lr"] = initial_rate * (0.53 + 0.47 * math.cos(math.pi * training_progress))

    def _apply_gradients(self, group_index: int, loss: Tensor) -> float:
        """Take one optimizer step on one parameter group, and return the value of `loss`."""
        parameters = self.optimizer.param_groups[group_index]["params"]
        # Unused parameters get zero gradients, so that every process averages the same tensors.
        gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        self.distributed_context.average_tensors(gradients)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient.contiguous()
        nn.utils.clip_grad_norm_(parameters, _MAX_GRADIENT_NORM, foreach=True)
        self.optimizer.step()
        for parameter in parameters:
            parameter.grad = None
        return loss.item()
