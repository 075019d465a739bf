"""The channel on its simulated clock."""

import numpy as np
import pytest
from helpers import public_data
from hypothesis import given, settings
from hypothesis import strategies as st

import hil
from hil.config.links import load_link
from hil.link.channel.model import Channel
from hil.link.channel.records import SECOND, DeliveryStatus
from hil.link.packet import create_packets
from hil.scenario.link_profile import LinkProfile


def run_channel(link, times_s, senders=(0,), nodes=2, size=10, seeds=(0,), spacing_m=0.0, queue_frames=1, end_s=1000):
    """Each of `senders` broadcasts at each time. Returns all outcomes, and the channel."""
    profile = load_link(link) if isinstance(link, str) else LinkProfile.model_validate(link)
    channel = Channel(profile, seeds, nodes, queue_frames)
    outcomes = []
    positions = np.zeros((len(seeds), nodes, 6))
    positions[..., 0] = spacing_m * np.arange(nodes)
    for time_index, time_s in enumerate(times_s):
        now = round(time_s * SECOND)
        outcomes.append(channel.advance_to(now, positions))
        worlds = np.repeat(range(len(seeds)), len(senders))
        packet_ids = time_index * len(worlds) + np.arange(len(worlds))
        channel.send_packets(create_packets(packet_ids, np.tile(senders, len(seeds)), size, worlds=worlds), now)
    outcomes.append(channel.advance_to(now + end_s * SECOND, positions))
    return np.concatenate(outcomes), channel


def select_delivered(outcomes):
    return outcomes[outcomes["status"] == DeliveryStatus.DELIVERED]


def compute_latency_ms(outcomes):
    return (select_delivered(outcomes)["due"] - select_delivered(outcomes)["sent"]) / 1e6


def sort_by_send_order(outcomes):
    return outcomes[np.lexsort((outcomes["packet_id"], outcomes["receiver"], outcomes["sender"], outcomes["world"]))]


def test_ideal_delivers_at_once_and_blackout_never():
    outcomes, channel = run_channel("ideal", range(10), nodes=4)
    assert compute_latency_ms(outcomes).tolist() == [0] * 30
    assert channel.compute_metrics()["bytes_on_air"] == [100]
    assert not len(select_delivered(run_channel("blackout", range(10))[0]))


def test_airtime_is_shared_and_charged_once_for_all_receivers():
    outcomes, channel = run_channel(
        {"rate_bps": 8000, "framing_bytes": 10, "delay_ms": 5}, [0], senders=range(3), nodes=3
    )
    assert sorted(compute_latency_ms(outcomes)) == [25, 25, 45, 45, 65, 65]
    assert channel.compute_metrics()["bytes_on_air"] == [60]


@pytest.mark.parametrize("interval_s", [0.01, 0.05])
def test_burst_duration_is_independent_of_send_rate(interval_s):
    outcomes, _ = run_channel("lossy20", np.arange(0, 200, interval_s), seeds=range(100))
    lost = sort_by_send_order(outcomes)["status"].reshape(100, -1) == DeliveryStatus.LOST
    assert lost.mean() == pytest.approx(0.2, rel=0.05)
    assert lost.sum() * interval_s / (np.diff(lost.astype(int), prepend=0) == 1).sum() == pytest.approx(1, rel=0.05)


def test_losses_without_bursts_are_independent_over_time_and_receivers():
    outcomes, _ = run_channel({"loss": 0.3}, np.arange(20000) / 100, nodes=3)
    lost = sort_by_send_order(outcomes)["status"].reshape(2, -1) == DeliveryStatus.LOST
    assert lost.mean() == pytest.approx(0.3, abs=0.01)
    assert (lost[0] & lost[1]).mean() == pytest.approx(0.09, abs=0.01)
    assert (lost[0, 1:] & lost[0, :-1]).mean() == pytest.approx(0.09, abs=0.01)


def test_jitter_keeps_the_mean_and_the_order_at_a_high_rate():
    outcomes, _ = run_channel({"delay_ms": 80, "jitter_ms": 10}, np.arange(5000) / 500, seeds=range(20))
    assert compute_latency_ms(outcomes).mean() == pytest.approx(80, rel=0.01)
    assert compute_latency_ms(outcomes).std() == pytest.approx(10, rel=0.05)
    assert outcomes["packet_id"][outcomes["world"] == 0].tolist() == list(range(0, 20 * 5000, 20))


def test_range_follows_positions():
    link = {"loss_by_distance_m": [[150, 0], [300, 0.4], [525, 1]]}
    outcomes, _ = run_channel(link, range(4000), nodes=5, spacing_m=150)
    delivery_rates = [(select_delivered(outcomes)["receiver"] == receiver).sum() / 4000 for receiver in range(1, 5)]
    assert delivery_rates == pytest.approx([1, 0.6, 0.2, 0], abs=0.025)
    assert select_delivered(run_channel({"range_m": 400}, [0], nodes=4, spacing_m=150)[0])["receiver"].tolist() == [
        1,
        2,
    ]


def test_newer_frame_evicts_a_queued_one():
    outcomes, channel = run_channel({"rate_bps": 80}, [0, 0.2, 0.4, 0.6])
    assert select_delivered(outcomes)["packet_id"].tolist() == [0, 3]
    assert channel.count_drops() == {"replaced": 2}
    outcomes, _ = run_channel({"rate_bps": 80, "queue_frames": 2}, [0, 0.2, 0.4, 0.6])
    assert select_delivered(outcomes)["packet_id"].tolist() == [0, 2, 3]


def test_overloaded_channel_is_fair():
    outcomes, _ = run_channel({"rate_bps": 800}, np.arange(1000) / 10, senders=range(8), nodes=8)
    counts = np.bincount(select_delivered(outcomes)["sender"], minlength=8) / 7
    assert counts == pytest.approx([125] * 8, abs=2)


def test_overlapping_frames_collide_and_half_duplex_sender_cannot_receive():
    link = {"rate_bps": 800, "access": "collisions", "half_duplex": True, "range_m": 150}
    outcomes, _ = run_channel(link, [0], senders=(0, 2), nodes=4, spacing_m=100)
    assert select_delivered(outcomes)[["sender", "receiver"]].tolist() == [(2, 3)]
    assert not len(select_delivered(run_channel(link, [0], senders=(0, 1))[0]))
    assert len(select_delivered(run_channel({**link, "half_duplex": False}, [0], senders=(0, 1))[0])) == 2


def test_three_radios_use_fixed_slots():
    outcomes, _ = run_channel({"rate_bps": 8000, "access": "slots", "slot_ms": 100}, np.arange(500) * 1.0137, nodes=3)
    assert len(set((outcomes["due"] % (300 * 10**6)).tolist())) == 1
    assert compute_latency_ms(outcomes).mean() == pytest.approx(160, rel=0.05)


def test_one_way_links_and_partitions():
    def get_connected_pairs(link):
        return set(
            select_delivered(run_channel(link, [0], senders=range(3), nodes=3)[0])[["sender", "receiver"]].tolist()
        )

    assert get_connected_pairs({"partition": [[1, 3]]}) == {(0, 2), (2, 0)}
    assert get_connected_pairs({}) - get_connected_pairs({"blocked": [[1, 2]]}) == {(0, 1)}


def test_reordering_duplication_and_corruption():
    outcomes, _ = run_channel({"reorder": 0.1, "duplicate": 0.2, "corrupt": 0.3, "delay_ms": 1}, np.arange(10000) / 20)
    assert (np.diff(select_delivered(outcomes)["packet_id"]) < 0).mean() == pytest.approx(0.09, abs=0.015)
    assert (outcomes["status"] == DeliveryStatus.DUPLICATED).sum() == pytest.approx(2000, rel=0.06)
    assert (select_delivered(outcomes)["corrupt_position"] >= 0).mean() == pytest.approx(0.3, abs=0.015)


def test_a_stall_delivers_everything_late_and_in_order():
    outcomes, _ = run_channel({"loss": 0.2, "burst_s": 1, "delay_ms": 50, "on_loss": "stall"}, np.arange(3000) / 10)
    assert select_delivered(outcomes)["packet_id"].tolist() == list(range(3000))
    assert np.median(compute_latency_ms(outcomes)) == 50
    assert compute_latency_ms(outcomes).max() > 1000


def test_cellular_bills_one_uplink_and_each_downlink():
    assert run_channel("lte", [0], nodes=4)[1].compute_metrics()["bytes_on_air"] == [4 * (10 + 68)]


def test_oversized_frame_is_dropped():
    assert run_channel("sik", [0], size=251)[1].count_drops() == {"too_large": 1}


def test_a_world_does_not_depend_on_its_batch():
    for link in ("lossy20", "lora", "sik", "lte"):
        single, batch = (run_channel(link, range(200), range(4), 4, seeds=seeds)[0] for seeds in ([7], [3, 7, 9]))
        fields = ["sender", "receiver", "sent", "due", "status"]
        assert single[fields].tolist() == batch[batch["world"] == 1][fields].tolist()


probabilities = st.sampled_from([0, 0.3, 1])
profiles = st.fixed_dictionaries(
    {
        "loss": probabilities,
        "duplicate": probabilities,
        "reorder": probabilities,
        "on_loss": st.sampled_from(["drop", "stall"]),
    },
    optional={
        "rate_bps": st.sampled_from([2000, 1e6]),
        "jitter_ms": st.just(30),
        "backoff_ms": st.just(150),
        "burst_s": st.just(0.3),
        "duty_limit": st.just(0.2),
        "queue_frames": st.integers(1, 9),
        "queue_bytes": st.integers(5, 50),
    },
)
accesses = st.sampled_from([{}, {"access": "collisions"}, {"access": "slots", "slot_ms": 90}, {"access": "separate"}])
budgets = st.sampled_from([{}, {"frequency_mhz": 915, "tx_power_dbm": 0, "sensitivity_dbm": -90, "shadowing_db": 4}])


@settings(max_examples=100)
@given(profiles, accesses, budgets, st.integers(2, 5), st.sampled_from([0, 1000]))
def test_every_frame_has_one_outcome_at_each_receiver(link, access, budget, nodes, end_s):
    link = link | access | budget
    outcomes, channel = run_channel(link, np.arange(20) / 20, range(nodes), nodes, spacing_m=100, end_s=end_s)
    in_flight = channel.drop_in_flight(10**13)
    outcomes = np.concatenate((outcomes, in_flight))
    originals = outcomes[outcomes["status"] != DeliveryStatus.DUPLICATED]
    assert (
        len(set(originals[["sender", "receiver", "packet_id"]].tolist())) == len(originals) == 20 * nodes * (nodes - 1)
    )
    assert (outcomes["due"] >= outcomes["sent"]).all()
    assert not (end_s and len(in_flight))


@pytest.mark.parametrize(
    ("link", "nodes", "size"),
    [("lossy20", 4, 16), ("sik", 2, 12), ("sik", 5, 200), ("espnow", 3, 250), ("lora-eu", 2, 8)],
)
def test_budget_equals_saturated_throughput(link, nodes, size):
    limit = hil.link_budget(link, nodes, size)["tokens_per_s"]
    times = np.arange(4000) / (2 * limit)
    _, channel = run_channel(link, times, range(nodes), nodes, size, queue_frames=256, end_s=0)
    frames = channel.compute_metrics()["bytes_on_air"][0] / (size + load_link(link).framing_bytes)
    assert frames / nodes / times[-1] == pytest.approx(limit, rel=0.03)


def test_budget_reports_drop_causes_below_capacity(tmp_path):
    (tmp_path / "shallow.yaml").write_text(load_link("sik").model_copy(update={"queue_frames": 1}).model_dump_json())
    shallow = hil.link_budget("shallow.yaml", vehicles=6, rate_hz=2)
    assert shallow["fits"]
    assert shallow["dropped_share"]["replaced"] > 0.25  # Each radio has one slot in 0.7 s.
    assert shallow["delivered_share"] + sum(shallow["dropped_share"].values()) == pytest.approx(1, abs=0.001)
    assert hil.link_budget("sik", vehicles=6, rate_hz=2)["delivered_share"] > 0.99


def test_each_espnow_sender_carries_the_published_rate():
    assert 8 * hil.link_budget("espnow", 2, 250)["bytes_per_s"] == pytest.approx(214_000, rel=0.01)


@pytest.mark.parametrize(("key", "expected_ms"), [("gap_ms", [10, 70]), ("sender_gap_ms", [10, 20])])
def test_only_the_channel_gap_delays_other_senders(key, expected_ms):
    outcomes, _ = run_channel({"rate_bps": 8000, key: 50}, [0], senders=(0, 1))
    assert sorted(compute_latency_ms(outcomes)) == expected_ms


def test_full_buffer_drops_the_new_frame_and_then_drains():
    outcomes, channel = run_channel({"rate_bps": 80, "queue_bytes": 25}, [0, 0.2, 0.4, 0.6, 1.5])
    assert select_delivered(outcomes)["packet_id"].tolist() == [0, 1, 2, 4]
    assert channel.count_drops() == {"queue_full": 1}


@pytest.mark.parametrize(("factor", "size", "semtech_ms"), [(7, 8, 36.096), (7, 16, 51.456), (12, 16, 1318.912)])
def test_lora_time_on_air(factor, size, semtech_ms):
    link = "lora" if factor == 7 else LinkProfile.model_validate({"lora": {"spreading_factor": factor}})
    assert hil.link_airtime(link, size)["airtime_ms"] == pytest.approx(semtech_ms, abs=0.01)


BENCH = [("sik", 12, 63.7, 116.3, 0.1), ("sik", 128, 105.4, 156.0, 0.1), ("espnow", 12, 5.6, None, 0.2)]


@pytest.mark.parametrize(("link", "size", "median", "p95", "tolerance"), BENCH)
def test_radios_reproduce_the_bench_latency(link, size, median, p95, tolerance):
    latency = compute_latency_ms(run_channel(link, np.arange(2000) * 1.0137, size=size)[0])
    assert np.median(latency) == pytest.approx(median, rel=tolerance)
    assert p95 is None or np.percentile(latency, 95) == pytest.approx(p95, rel=tolerance)


@pytest.mark.parametrize(("link", "size", "median", "p95", "_"), BENCH)
def test_bench_latency_constants_match_the_recordings(link, size, median, p95, _):
    fitted = hil.fit_link(public_data(f"links/bench-latency-rapson/{link}-test-data.csv"), column=f"{size}B")
    assert fitted.delay_ms == pytest.approx(median, abs=0.05)
    assert p95 is None or fitted.delay_ms + 1.645 * fitted.jitter_ms == pytest.approx(p95, abs=0.05)


def test_replay_applies_recorded_latency_and_loss():
    outcomes, _ = run_channel({"replay": {"latency_ms": [30, None, 2500, 7]}}, range(8))
    assert compute_latency_ms(sort_by_send_order(outcomes)).tolist() == [30, 2500, 7] * 2
    timed = {"replay": {"times_s": [0, 2, 3, 5], "latency_ms": [10, None, 20]}}
    assert compute_latency_ms(run_channel(timed, [0, 1.9, 2, 2.9, 3, 5, 7])[0]).tolist() == [10, 10, 20, 10]


def test_replay_of_delivery_opportunities():
    link = {"replay": {"opportunities_ms": [10, 10, 50, 100]}, "queue_frames": 9}
    outcomes, _ = run_channel(link, [0, 0, 0, 0, 0, 0.12], size=1000)
    assert (outcomes["due"] / 1e6).tolist() == [10, 10, 10, 50, 100, 150]
