"""Tracks, kicks, and the fish-school network."""

import math
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import public_data
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import hil
from hil.training.algorithms.fish import FishTrainer
from hil.training.distributed import DistributedContext
from hil.training.fish.kicks import segment_kicks, wrap_angles
from hil.training.fish.simulation import FRAMES_PER_S, sample_positions, simulate_schools
from hil.training.fish.tracks import read_tracks
from hil.training.recipe import Recipe


def train_fish_network(**settings):
    trainer = FishTrainer(Recipe(method="fish", fish=settings), Path("recipe.yaml"), DistributedContext())
    for _ in range(trainer.iteration_count):
        trainer.run_iteration()
    return trainer


def test_segmentation_recovers_simulated_kicks():
    torch.manual_seed(0)
    tracks = simulate_schools(
        lambda observation: (0 * observation.last_glide + 1, 0 * observation.last_glide + 0.5),
        sample_positions(1, 20, 5),
        math.inf,
        10,
    )
    tracks = tracks[0].double().numpy()
    kicks = segment_kicks(tracks, FRAMES_PER_S)
    assert 20 * 15 < len(kicks.glides) < 20 * 20
    assert np.median(kicks.glides) == pytest.approx(1, abs=0.03)
    assert np.abs(wrap_angles(kicks.turns - 0.5)).mean() < 0.03
    assert (np.diff(np.linalg.norm(kicks.positions - kicks.positions[:, :1], axis=-1)) >= 0).all()
    tracks[100:110] = np.nan
    kicks_with_gap = segment_kicks(tracks, FRAMES_PER_S)
    assert np.isfinite(kicks_with_gap.turns).all()
    assert not ((kicks_with_gap.frames > 95) & (kicks_with_gap.frames < 115)).any()


def test_neighbour_inputs_lower_nll_and_give_cohesion():
    trainer = train_fish_network(simulated_schools=4, rounds=1, epochs=30, batch=128, rate=0.003)
    held_out = trainer.evaluate_held_out()
    assert held_out["surprise"] < held_out["blind_surprise"] - 0.2
    start = sample_positions(6, 5, 5)
    full_spread, ablated_spread = (
        simulate_schools(network.sample_kick, start, math.inf, 20)[:, -1].std(1).mean()
        for network in (trainer.full_network, trainer.ablated_network)
    )
    assert full_spread < ablated_spread / 3


def test_zebrafish_tracks_segment_and_training_lowers_nll():
    path = public_data("fish/zebrafish_15.npy")
    kicks = segment_kicks(read_tracks(path), 32)
    assert 1 < len(kicks.glides) / (15 * 1000 / 32) < 4
    assert 0.2 < np.median(kicks.glides) / 57 < 3
    tank = {"x": 1750, "y": 1740, "radius": 1600}
    trainers = [
        train_fish_network(tracks=[str(path)], frames_per_s=32, tank=tank, rounds=1, epochs=epochs, rate=0.005)
        for epochs in (1, 40)
    ]
    assert trainers[1].evaluate_held_out()["surprise"] < trainers[0].evaluate_held_out()["surprise"] - 0.3


@settings(max_examples=40)
@given(
    arrays(float, (4, 3, 2), elements=st.integers(-9999, 9999).map(lambda index: index / 4) | st.just(math.nan)),
    st.sampled_from(",;\t"),
    st.booleans(),
)
def test_long_and_wide_csv_round_trip(tracks, separator, is_long):
    if is_long:
        rows = [["Fish ID", "Frame", "X (px)", "Y (px)"]]
        rows += [[f"fish {fish}", frame + 7, *tracks[frame, fish]] for fish in (2, 0, 1) for frame in range(4)]
    else:
        rows = [
            ["frame", "x1", "y1", "x2", "y2", "x3", "y3"],
            *([index, *positions.ravel()] for index, positions in enumerate(tracks)),
        ]
    text = "\n".join(separator.join(map(str, row)) for row in rows)
    Path("tracks.csv").write_text("Tank two\n\n" + (text.replace(".", ",") if separator == ";" else text) + "\n\n")
    np.testing.assert_array_equal(read_tracks(Path("tracks.csv")), tracks)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n", "Name the columns"),
        ("frame,id,x,y\n0,1,1,1\n0,2,1,1\n0,1,2,2\n", "line 4: repeats"),
        ("frame,id,x,y\n0.5,1,1,1\n", "whole number"),
        ("frame,id,x,y\n0,1,1,1\n900000000,2,1,1\n", "at most"),
        ("x1,y1,x2,y2\n1,2,3,north\n", "not a plain number"),
        ("x1,y1,x2,y2\n1,2,3,4\n#DIV/0!,2,3,4\n", "line 3: x1: '#DIV/0!'"),
        ("x1,y1,x2,y2\n1,2,3,4\n,,,\n1,2,3,4\n", "line 3: is empty"),
        ("frame,id,x,y\n0,1,1,1\n0,,2,2\n", "line 3: id: is empty"),
    ],
)
def test_invalid_csv_error_names_cause(text, message):
    Path("tracks.csv").write_text(text)
    with pytest.raises(hil.InputError, match=message):
        read_tracks(Path("tracks.csv"))


def test_unit_row_and_missing_cell_preserve_frames():
    Path("tracks.csv").write_text("x1,y1,x2,y2\npx,px,px,px\n#N/A,2,3,4\n5,6,7,8\n,,,\n")
    np.testing.assert_array_equal(read_tracks(Path("tracks.csv")), [[[np.nan, 2], [3, 4]], [[5, 6], [7, 8]]])


def test_pickled_tracks_are_rejected():
    np.save("objects.npy", np.array({"trajectories": 1}))
    Path("plain.npy").write_bytes(pickle.dumps([1]))
    for name in ("objects.npy", "plain.npy"):
        with pytest.raises(hil.InputError, match="never opened"):
            read_tracks(Path(name))
