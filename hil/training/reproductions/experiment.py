"""The definition of a reproduction, and the plots that reproductions share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hil.report.figures.style import SERIES, Figure, Json, build_axis, build_layout
from hil.training.trainer import Metrics


class TrialResult(NamedTuple):
    """The result of one variant and seed."""

    metrics: dict[str, float]
    plot_data: dict[str, Any]
    """JSON-serialisable data for the plots."""
    history: Sequence[Metrics] = ()
    """The training metrics of each iteration."""


TrialResults = Mapping[str, Sequence[TrialResult]]


@dataclass(frozen=True)
class Experiment:
    title: str
    recipe: dict[str, Any]
    """The keys that all variants share."""
    section: str
    """The recipe's key for the method's settings."""
    variants: dict[str, dict[str, Any]]
    """Each variant's settings, which can include another `method`."""
    quick: dict[str, Any]
    """Settings that `quick` overrides."""
    evaluate: Callable[[Any], TrialResult]
    """Evaluates a trainer after its last iteration."""
    plot: Callable[[TrialResults], list[Figure]]
    published: Mapping[tuple[str, str], float] = field(default_factory=dict)
    """The published value of each (variant, metric)."""
    compare: Callable[[TrialResults], Mapping[tuple[str, str], Sequence[float]]] = lambda _: {}
    """Computes the metrics that combine several variants, with one value per seed."""

    def build_recipe_fields(self, variant: str, seed: int, quick: bool) -> dict[str, Any]:
        settings = self.recipe.get(self.section, {}) | self.variants[variant] | (self.quick if quick else {})
        method = settings.pop("method", self.recipe.get("method"))
        return self.recipe | {"method": method, "seed": seed, self.section: settings}


def build_line_traces(series: Mapping[str, tuple[Any, Any]], **style: Any) -> list[Json]:
    return [
        {"name": name, "x": list(x), "y": list(y), "mode": "lines", "line": {"color": colour, **style}}
        for (name, (x, y)), colour in zip(series.items(), SERIES, strict=False)
    ]


def plot_learning_curves(results: TrialResults, key: str, title: str) -> Figure:
    series = {}
    for variant, seed_results in results.items():
        values = np.array([[metrics.get(key, np.nan) for metrics in result.history] for result in seed_results]).mean(0)
        series[variant] = (1 + np.flatnonzero(~np.isnan(values))).tolist(), values[~np.isnan(values)].tolist()
    caption = "The mean over the seeds, during training."
    return Figure(
        "learning", "Learning", caption, build_line_traces(series), build_layout(build_axis("Round"), build_axis(title))
    )


def plot_heatmap(name: str, title: str, caption: str, values: Any, x_title: str, y_title: str, **trace: Any) -> Figure:
    data = [{"type": "heatmap", "z": values, "colorscale": "Viridis", **trace}]
    return Figure(
        name,
        title,
        caption,
        data,
        build_layout(build_axis(x_title, constrain="domain"), build_axis(y_title, scaleanchor="x"), 360),
    )
