"""External brokers, restarts, and foreign clients on a shared broker."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import paho.mqtt.client as paho
import pytest
from helpers import ROOT, needs_openssl, needs_px4, run_hil, run_mosquitto, write_scenario

import hil
from hil.recording.reader import read_topic

RESTARTS = [{"at_s": at_s, "fault": "broker_restart", "for_s": 8} for at_s in (4, 18, 32)]


@pytest.mark.parametrize(
    ("backend", "broker_kind"), [("builtin", "amqtt"), ("builtin", ""), pytest.param("sitl", "", marks=needs_px4)]
)
def test_run_survives_three_broker_restarts(backend, broker_kind, monkeypatch):
    monkeypatch.setenv("HIL_BROKER", broker_kind)
    manifest = Path(shutil.copytree(ROOT / "models/rescue/teacher", "forgetful"), "manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"max_age_s": 6}))
    scenario = write_scenario(duration_s=46, policy="forgetful", link={"delay_ms": 1500}, events=RESTARTS)
    result = hil.run(scenario, backend=backend)
    assert (result.verdict, result.measures["failsafes"]) == ("pass", 0)

    recording = Path(result.folder) / "flight.mcap"
    times = [time for time, _ in read_topic(recording, "/setpoints")]
    assert np.diff(times) == pytest.approx(0.1)
    stamps = np.array([message["stamps"] for _, message in read_topic(recording, "/decisions")])
    for restart_s in (4, 18, 32):
        assert (stamps[restart_s - 1] == restart_s - 3).all()
        assert (stamps[restart_s + 2] == restart_s - 2).all()
        assert (stamps[restart_s + 6 : restart_s + 10] == -1).all(), (
            "tokens that were in flight or have expired are never used"
        )
        assert (stamps[restart_s + 10] == restart_s + 8).all(), "every subscription is back"
    assert result.link == hil.run(scenario, backend="fast").link


def test_restart_of_an_external_broker_is_invalid(broker):
    result = hil.run(write_scenario(duration_s=46, events=RESTARTS), backend="builtin", broker=broker.url)
    assert result.verdict == "invalid"
    assert "own broker" in result.error


def test_agents_count_and_drop_what_is_not_a_token_of_this_run(broker):
    scenario = write_scenario(policy="scripted", token_mac_bytes=8, link="ideal")
    foreign_client = paho.Client(paho.CallbackAPIVersion.VERSION2)
    injected = []

    def inject_payloads(_, __, message):
        if not injected:
            forged = message.payload[:2] + bytes(len(message.payload) - 2)
            injected.extend([b"", b"rubbish", bytes(5000), forged, message.payload + b"\0"])
            for payload in injected:
                foreign_client.publish(message.topic, payload)

    foreign_client.on_message = inject_payloads
    foreign_client.connect("127.0.0.1", broker.port)
    foreign_client.subscribe("swarm-hil/#")
    foreign_client.loop_start()
    try:
        result = hil.run(scenario, backend="builtin", broker=broker.url, speed=15)
    finally:
        foreign_client.disconnect()
        foreign_client.loop_stop()
    assert result.link.rejected == 2 * len(injected) == 10
    assert result.measures == hil.run(scenario, backend="builtin").measures


@needs_openssl
def test_tls_and_credentials_work_and_are_never_written(short, tmp_path):
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", "key.pem"]
    subprocess.run(["openssl", "req", "-x509", *key, "-out", "cert.pem", *subject], check=True, capture_output=True)
    Path("passwords").write_text("pilotname:s3cr/et\n")
    config = f"certfile {tmp_path}/cert.pem\nkeyfile {tmp_path}/key.pem\npassword_file {tmp_path}/passwords"
    if not shutil.which("mosquitto_passwd"):
        pytest.skip("mosquitto_passwd was not found")
    subprocess.run(["mosquitto_passwd", "-U", "passwords"], check=True)

    with run_mosquitto(tmp_path, config) as secure:

        def run_with_login(login, *options, **environment):
            url = f"mqtts://{login}@127.0.0.1:{secure.port}"
            return run_hil("run", short, "--backend", "builtin", "--broker", url, "--json", *options, **environment)

        trusted = "--broker-ca", "cert.pem"
        runs = [
            run_with_login("pilotname:s3cr%2Fet", *trusted),
            run_with_login("pilotname", *trusted, HIL_BROKER_PASSWORD="s3cr/et"),
            run_with_login("pilotname:s3cr-wrong", *trusted),
            run_with_login("pilotname:s3cr%2Fet"),
            run_with_login("pilotname:s3cr/et", *trusted),
        ]
    assert [run.returncode for run in runs] == [0, 0, 3, 3, 2]
    assert "authorized" in runs[2].stderr
    assert "certificate" in runs[3].stderr
    written = b"".join(path.read_bytes() for path in Path("runs").rglob("*") if path.is_file()).decode("latin-1")
    for text in (written, *(run.stdout + run.stderr for run in runs)):
        assert "s3cr" not in text
        assert "pilotname" not in text
