"""A regression tree as a module, so that it exports to ONNX with the rest."""

import numpy as np
import torch
from sklearn.tree import DecisionTreeRegressor
from torch import Tensor, nn


class RegressionTree(nn.Module):
    feature: Tensor
    threshold: Tensor
    children_of: Tensor
    value: Tensor

    def __init__(self, inputs: Tensor, targets: Tensor, depth: int) -> None:
        super().__init__()
        regressor = DecisionTreeRegressor(max_depth=depth, random_state=0)
        tree = regressor.fit(inputs.cpu().numpy(), targets.cpu().numpy()).tree_
        children = np.column_stack((tree.children_left, tree.children_right))
        arrays = {
            "feature": tree.feature.clip(0),
            "threshold": tree.threshold.astype(np.float32),
            # A leaf is its own child, so every row can descend `depth` times.
            "children_of": np.where(children < 0, np.arange(len(children))[:, None], children).ravel(),
            "value": tree.value[:, 0].astype(np.float32),
        }
        for name, array in arrays.items():
            self.register_buffer(name, torch.tensor(array, device=inputs.device))
        self._depth = depth

    def forward(self, inputs: Tensor) -> Tensor:
        """Map `inputs`, [row, feature], to predictions, [row, 1]."""
        node = torch.zeros_like(inputs[:, 0], dtype=torch.long)
        for _ in range(self._depth):
            goes_right = inputs.gather(1, self.feature[node][:, None])[:, 0] > self.threshold[node]
            node = self.children_of[2 * node + goes_right.long()]
        return self.value[node]
