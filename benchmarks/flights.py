"""Fly a scenario on the same seeds on each backend: pass rate, score, speed and clock skew."""

import argparse
import tempfile

import numpy as np

import hil


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenario", default="rescue")
    parser.add_argument("--backends", default="fast,builtin,sitl")
    parser.add_argument("--vehicles", type=int)
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    print("| Backend | Passed | Mean score | Speed, minimum and median | Maximum skew | Minimum separation |")
    for backend in options.backends.split(","):
        results = []
        for seed in range(options.seeds):
            with tempfile.TemporaryDirectory() as output_directory:
                results.append(
                    hil.run(
                        options.scenario, backend=backend, seed=seed, vehicles=options.vehicles, out=output_directory
                    )
                )
            assert not results[-1].error, results[-1].error
        score, speed, skew, separation = (
            np.array([getattr(result, name) for result in results], float)
            for name in ("score", "speed", "clock_skew_s", "min_separation_m")
        )
        print(
            f"| `{backend}` | {sum(result.verdict == 'pass' for result in results)} of {options.seeds} "
            f"| {score.mean():.3f} | {speed.min():.1f}x, {np.median(speed):.1f}x | {skew.max():.3f} s "
            f"| {separation.min():.1f} m |",
            flush=True,
        )


if __name__ == "__main__":
    main()
