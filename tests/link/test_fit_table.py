from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hil

TABLES = {
    "clean": "sent_s,latency_ms\n0,10.5\n1,\n2,20.5\n3,30.5\n",
    "spreadsheet": "\ufeffBench test, 3 May\r\n\r\nSent (s);Latency (ms)\r\n0;10,5\r\n1;\r\n;\r\n2;20,5\r\n3;30,5\r\n",
    "tabs and seconds": "SEQ\tDELAY_S\n0\t0.0105\n1\tlost\n2\t0.0205\n3\t0.0305",
    "units row": "time,rtt\n[s],[s]\n0,0.021\n1,\n2,0.041\n3,0.061\n",
    "greek mu": "seq,latency (\u03bcs)\n0,10500\n1,\n2,20500\n3,30500\n",
    "spelled out": "seq,latency_microseconds\n0,10500\n1,\n2,20500\n3,30500\n",
    "capital S": "seq,Latency (mS)\n0,10.5\n1,\n2,20.5\n3,30.5\n",
    "spreadsheet gap": "latency,seq\n10.5,0\n#N/A,1\n# a remark\n20.5,2\n30.5,3\n",
    "spaces": "Test 3\n\n  seq  latency (ms)\n  0  10,5\n  2  20,5\n  3  30,5\n",
    "commented header": "# 3 May\n# seq latency_ms\n0 10.5\n1\n2 20.5\n3 30.5\n",
    "metadata": "Run,3\nseq,latency_ms\n0,10.5\n2,20.5\n3,30.5\n",
    "first frame lost": "latency_ms\nlost\n10.5\n20.5\n30.5\n",
    "8-bit wrap": "seq,latency_ms\n254,10.5\n0,20.5\n1,30.5\n",
    "16-bit wrap": "SeqNo,latency_ms\n65534,10.5\n65535,20.5\n1,30.5\n",
    "reordered and duplicated": "seq,latency_ms\n7,10.5\n10,30.5\n9,20.5\n9,99\n",
    "newest first": "seq,latency_ms\n3,30.5\n2,20.5\n0,10.5\n",
    "packet number": "packet_id,latency_ms\n0,10.5\n2,20.5\n3,30.5\n",
    "two senders": "node,seq,latency_ms\na,0,10.5\nb,50,20.5\na,2,30.5\n",
    "lost flag": "latency_ms,Lost\n10.5,no\n1000,YES\n20.5,no\n30.5,no\n",
    "received flag": "sent,latency_ms,received\n1,10.5,1\n2,0,0\n3,20.5,1\n4,30.5,1\n",
    "status": "latency_ms,status\n10.5,OK\n0,timeout\n20.5,OK\n30.5,OK\n",
    "minus one": "latency_ms\n10.5\n\u22121\n20.5\n30.5\n",
    "large sentinel": "latency_ms\n10.5\n65535\n20.5\n30.5\n",
    "zero sentinel": "latency_ms\n10.5\n0\n20.5\n30.5\n",
    "percent cells": "Packet loss (uplink),ping\n20%,41\n30%,41\n",
    "fraction": "loss_fraction,ping\n0.2,41\n0.3,41\n",
    "weighted counts": "sent,lost,ping\n100,1,41\n300,99,41\n",
    "received counts": "sent,received,ping\n100,70,41\n100,80,41\n",
    "cumulative counts": "sent,lost,ping\n100,1,41\n200,1,41\n400,100,41\n",
    "round trips": 'time,"rtt_ms"\n0, 21\n1, NaN\n2, 41\n3, 61\n',
}


@pytest.mark.parametrize("name", TABLES)
def test_table_dialects_give_same_profile(name):
    Path("table.CSV").write_bytes(TABLES[name].encode())
    profile = hil.fit_link("table.CSV")
    assert (profile.delay_ms, profile.loss) == (20.5, 0.25)


def test_unusable_times_are_listed_as_assumed():
    Path("table.csv").write_text("time,latency_ms\n1/2/26 10:00:01,5\n2/2/26 10:00:02,\n")
    profile = hil.fit_link("table.csv")
    assert (profile.loss, "burst_s" in profile.assumed) == (0.5, True)


def test_short_columns_are_padded_and_not_lossy():
    Path("sizes.csv").write_text("128B,12B\n9,1\n9,3\n9,\n")
    assert hil.fit_link("sizes.csv").delay_ms == 2
    assert "loss" not in hil.fit_link("sizes.csv").model_fields_set
    assert hil.fit_link("sizes.csv", column="128b").delay_ms == 9


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n", "`column=`: a, b"),
        ("latency_ms\n5\nfast\n", "line 3: latency_ms: 'fast'"),
        ("seq;latency_ms\n1;1,234\n", "thousands or a decimal"),
        ("latency_ms\n5\n-0.3\n", "line 3: latency_ms: is negative"),
        ("seq,latency_ms\n1,5\n999999999,5\n", "the limit is 50,000,000"),
        ("seq,latency_ms\n1.5,5\n", "line 2: seq: should be a whole number"),
        ("seq,latency_ms\n" + "".join(f"{10 * i},5\n" for i in range(20)), "multiples of 10"),
        ("seq,latency_ms\n" + "".join(f"{i // 2},5\n" for i in range(20)), "repeats in many rows"),
        ("seq,latency_ms\n900,5\n900,5\n500,5\n", "line 4: seq: goes back from 900 to 500"),
        ("seq,time_ms\n0,5\n1,7\n2,4\n3,6\n", "not a clock"),
        ("sent,loss,rtt\n50,5,80\n50,3,80\n", "a count or a percentage"),
        ("lost,rtt\n5,80\n3,80\n", "no `sent` column"),
        ("loss_percent,rtt\n120,80\n", "out of range"),
        ("seq latency rssi\n0 5 -70\n1 -71\n", "line 3: has 2 cells for 3 names"),
        ('seq,latency,note\n0,5,"a\n1,6,b\n2,7,c\n', "line 2: has a quotation mark"),
        ("Trace\n" + "".join(f"{i}\n" for i in range(30)), "latencies or a Mahimahi trace"),
        ("seq;latency_ms\n1;10,5\n2;1.234\n", "line 3: latency_ms: 1.234 could be thousands"),
        ("seq,latency_ms\n1,5\nMean,5\n", "line 3: 'Mean' begins a summary"),
        ("node,seq,latency_ms\na,1,5\nTotal,1,5\n", "line 3: 'Total' begins a summary"),
        ("seq,latency_ms\n" + "".join(f"{i},5\n" for i in [*range(20), 9000]), "line 22: seq: is far above"),
        ("time;latency_us\n0,5;1.200\n", "1.200 could be thousands"),
        ("seq,latency_ms\n1,5\nEnd of test\n", "line 3: has no seq"),
        ("seq,latency_ms\n1,\n2,\n", "holds no values"),
        ("", "holds no numbers"),
    ],
)
def test_invalid_table_error_names_cause(content, message):
    Path("table.csv").write_text(content)
    with pytest.raises(hil.InputError, match=message):
        hil.fit_link("table.csv")


@given(
    st.lists(st.sampled_from(["seq", "rtt", "time", "lost", "loss", "sent", "received", "n", "node", ""]), max_size=4),
    st.lists(st.lists(st.sampled_from(["0", "1", "-1", "255", "0.5", "", "lost", "1e308", "5%"]), max_size=4)),
    st.text('0123456789.,;\t\n" -#eslatncy_', max_size=20),
    st.sampled_from(",; "),
)
def test_arbitrary_text_fits_or_raises_input_error(header, rows, suffix, separator):
    Path("table.csv").write_text("\n".join(separator.join(cells) for cells in [header, *rows]) + suffix)
    try:
        assert 0 <= hil.fit_link("table.csv").loss <= 1
    except hil.InputError as error:
        assert "table.csv" in str(error)


def test_mahimahi_trace():
    Path("cell.up").write_text("".join(f"{millisecond}\n" for millisecond in range(1, 1001)))
    assert hil.fit_link("cell.up").rate_bps == 12e6
    assert hil.fit_link("cell.up", replay=True).replay.opportunities_ms == list(range(1, 1001))


@pytest.mark.parametrize("content", ["time,latency_ms\n0,5\n1,6\n9,5\n", "index,latency_ms\n0,5\n1,6\n", "rtt\n5\n4\n"])
def test_table_that_cannot_show_loss_leaves_it_assumed(content):
    Path("table.csv").write_text(content)
    profile = hil.fit_link("table.csv")
    assert "loss" not in profile.model_fields_set
    assert "cannot show loss" in profile.assumed["loss"]


def test_sequence_without_latency_gives_loss_only():
    Path("table.csv").write_text("seq,rssi\n0,-70\n2,-71\n3,-70\n")
    profile = hil.fit_link("table.csv")
    assert profile.loss == 0.25
    assert "--column" in profile.assumed["delay_ms"]


@pytest.mark.parametrize(
    ("format_time", "time_unit", "interpretation"),
    [
        (lambda index: index / 10, None, "in s"),
        (lambda index: index * 100, "ms", "in ms"),
        (lambda index: 1.7e9 + index / 10, None, "in s since 1970"),
        (lambda index: 17 * 10**14 + index * 10**5, None, "in us since 1970"),
        (lambda index: 17 * 10**17 + index * 10**8, None, "in ns since 1970"),
        (lambda index: datetime(2026, 5, 3) + timedelta(seconds=index / 10), None, "as dates"),
        (lambda index: f"03.05.2026 9:00:{index / 10:04.1f}", None, "as dates"),
        (lambda index: 46145 + index / 864_000, None, "in days since 1900"),
    ],
)
def test_time_units_give_same_burst_length(format_time, time_unit, interpretation):
    rows = [f"{format_time(index)},{'' if index % 50 < 10 else 5}" for index in range(500)]
    Path("table.csv").write_text("\n".join(["timestamp,latency_ms", *rows]))
    profile = hil.fit_link("table.csv", time_unit=time_unit)
    assert profile.burst_s == pytest.approx(1, rel=0.15)
    assert interpretation in profile.description


def test_times_reveal_outage_longer_than_counter_but_pause_is_not_loss():
    indices = [*range(300), *range(700, 1000)]
    rows = [f"{index / 10 + 51.2 * (index > 900)},{index % 256},5" for index in indices]
    Path("table.csv").write_text("\n".join(["time_s,seq,latency_ms", *rows]))
    assert hil.fit_link("table.csv").loss == 0.4


def test_counter_restart_is_not_loss():
    Path("table.csv").write_text("seq,latency_ms\n" + "".join(f"{i},5\n" for i in [*range(200), *range(100)]))
    assert hil.fit_link("table.csv").loss == 0


@given(
    st.lists(st.integers(1, 8), min_size=2, max_size=80),
    st.sampled_from([2**8, 2**16, 2**32]),
    st.integers(1, 100),
    st.sampled_from(",;\t| "),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([str.lower, str.upper, str.title]),
    st.sampled_from(["", "Range test\n\n", "Flight 2\n"]),
)
def test_loss_equals_sequence_gaps_in_any_dialect(steps, modulus, offset, separator, encoding, change_case, title):
    indices = np.cumsum([0, 1, *steps])
    rows = [("seq", "latency_ms"), *((str((index - offset) % modulus), "12.5") for index in indices.tolist())]
    text = title + change_case("\r\n".join(separator.join(cells) for cells in rows))
    Path("table.csv").write_bytes(text.encode(encoding))
    profile = hil.fit_link("table.csv")
    assert profile.loss == pytest.approx(1 - len(indices) / (indices[-1] + 1), abs=1e-6)
    assert profile.delay_ms == 12.5
