"""The tables of docs/results.md: one task's policies on paired seeds, which neither training nor tuning used."""

import argparse
import tempfile
from pathlib import Path

import yaml

import hil

UNSEEN_SCENARIOS = {
    "3 vehicles": {"vehicles": [3]},
    "12 vehicles": {"vehicles": [12]},
    "150 by 700 m": {"area": [{"north_m": 150, "east_m": 700}]},
    "L-shape": {"area": [{"polygons_m": [[[[0, 0], [0, 380], [150, 380], [150, 150], [380, 150], [380, 0]]]]}]},
}


def train_token_ablations(task, directory):
    """Yield students whose 24 bits are all learned, and with no learned bits. Each trains for minutes."""
    recipe = yaml.safe_load(hil.init(f"{task}-recipe", directory / "recipe.yaml").read_text())
    learned_only = {"fields": recipe["student"]["fields"] | {"sent": "never"}, "token_values": 6, "token_bits": 4}
    for name, changes in (("learned-only", learned_only), ("none-learned", {"token_values": 0})):
        path = directory / f"{name}.yaml"
        path.write_text(yaml.safe_dump(recipe | {"student": recipe["student"] | changes}))
        yield name, {"policies": [hil.distill(path, directory / name)]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task")
    parser.add_argument("--parts", default="teacher,radios,silence,messages,elsewhere,bits")
    parser.add_argument("--seeds", type=int, default=2000)
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    scratch = tempfile.TemporaryDirectory()
    parts = {
        "bits": train_token_ablations(options.task, Path(scratch.name)),
        "teacher": [("", {"policies": ["scripted", "teacher", "silent", "scripted-silent"], "links": ["ideal"]})],
        "radios": [("", {"policies": ["scripted", "student"], "links": ["lossy20", "sik", "lora"]})],
        "silence": [("", {"policies": ["student"], "links": ["blackout"]})],
        "messages": [("shuffled", {"policies": ["student"], "messages": ["shuffled"]})],
        "elsewhere": [
            (name, {"policies": ["silent", "student"], "vary": vary}) for name, vary in UNSEEN_SCENARIOS.items()
        ],
    }
    for part in options.parts.split(","):
        for name, arguments in parts[part]:
            with tempfile.TemporaryDirectory() as output_directory:
                summary = hil.sweep(
                    options.task, seeds=options.seeds, jobs=options.jobs, out=output_directory, **arguments
                )
            differences = {difference["row"]: difference for difference in summary["differences"]}
            for index, row in enumerate(summary["rows"]):
                gain = differences.get(index)
                gain_text = f"{gain['score']:+.3f} ±{gain['score_ci95'][1] - gain['score']:.3f}" if gain else ""
                baseline = summary["rows"][gain["against"]]["policy"] if gain else ""
                print(
                    f"| {name} | `{Path(row['policy']).name}` | `{row['link']}` | {row['score']:.4f} "
                    f"±{row['score_ci95'][1] - row['score']:.3f} | {row['bytes_on_air']:,.0f} B "
                    f"| {row['collisions']:g} collisions | {gain_text} {baseline} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
