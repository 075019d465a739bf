"""Static checks of the container files and the systemd unit."""

import re
import shlex
import tomllib

import pytest
import typer
import yaml
from helpers import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from firmware_bridge.sitl.install import TESTED_VERSION
from hil.backends.realtime.keys import get_state_directory
from hil.cli.app import app
from hil.config.fleets import load_fleet
from hil.errors import InputError

SERVICES = yaml.safe_load((ROOT / "docker" / "compose.yaml").read_text())["services"]


def parse_cli_arguments(arguments):
    name, *rest = arguments
    return typer.main.get_command(app).commands[name].make_context(name, rest).params


def test_compose_publishes_only_on_loopback():
    ports = [port for service in SERVICES.values() for port in service.get("ports", ())]
    assert len(ports) == 4
    assert all(port.startswith("127.0.0.1:") for port in ports)
    assert all(service.get("network_mode") != "host" for service in SERVICES.values())


def test_compose_services_match_the_fleet_file():
    proxy_port = parse_cli_arguments(SERVICES["proxy"]["command"])["listen"].split(":")[1]
    for vehicle_id, vehicle_config in enumerate(load_fleet(ROOT / "docker" / "fleet.yaml").fleet.vehicles, 1):
        agent = SERVICES[f"agent-{vehicle_id}"]
        options = parse_cli_arguments(agent["command"])
        start_px4 = SERVICES[agent["network_mode"].removeprefix("service:")]
        assert options["vehicle"] == vehicle_id
        assert start_px4["ports"] == [f"{vehicle_config.agent}:{options['listen'].split(':')[1]}"]
        assert start_px4["environment"]["PX4_PARAM_MAV_SYS_ID"] == str(vehicle_config.system_id)
        assert vehicle_config.radio == f"mqtt://proxy:{proxy_port}"


def test_dockerfile_copies_existing_unignored_paths():
    dockerignore_lines = (ROOT / "docker" / "Dockerfile.dockerignore").read_text().split()
    copied = " ".join(re.findall(r"^COPY (.*) \S+$", (ROOT / "docker" / "Dockerfile").read_text(), re.M)).split()
    assert {"hil", "firmware_bridge", "scenarios", "models", "Makefile", "constraints.txt", ".python-version"} < set(
        copied
    )
    assert all((ROOT / name).exists() and f"!{name}" in dockerignore_lines for name in copied)


def test_systemd_unit_has_a_valid_command():
    (line,) = re.findall(r"^ExecStart=(.*)", (ROOT / "examples" / "hil-agent.service").read_text(), re.M)
    assert parse_cli_arguments(shlex.split(line.replace("${VEHICLE}", "2"))[1:])["vehicle"] == 2


def test_px4_image_is_pinned_once_to_tested_version():
    (tag,) = re.findall(r"^ARG PX4_TAG=(.*)", (ROOT / "docker" / "Dockerfile").read_text(), re.M)
    assert tag.startswith(f"v{TESTED_VERSION}.")
    assert SERVICES["px4-1"]["build"]["args"] == ["PX4_TAG"]
    for pattern in ("README.md", "docs/*.md", "docker/*.yaml", "examples/*.yml", "hil/**/*.py"):
        for path in ROOT.glob(pattern):
            assert "px4io/px4-sitl:" not in path.read_text(), path


def test_python_versions_agree():
    expected = (ROOT / ".python-version").read_text().strip()
    steps = yaml.safe_load((ROOT / "examples" / "github-workflow.yml").read_text())["jobs"]["gate"]["steps"]
    assert [step["with"]["python-version"] for step in steps if "setup-python" in step.get("uses", "")] == [expected]
    assert tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"] == f">={expected}"


def test_constraints_pin_every_dependency_and_name_no_index():
    constraints = (ROOT / "constraints.txt").read_text()
    assert "://" not in constraints
    pinned_versions = dict(re.findall(r"^(\S+)==(\S+)", constraints, re.M))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for group in (project["dependencies"], *project["optional-dependencies"].values()):
        for requirement in map(Requirement, group):
            version = pinned_versions.get(canonicalize_name(requirement.name))
            assert version and version in requirement.specifier, f"{requirement} is not locked: run `make lock`"


def test_unwritable_state_directory_names_the_variable(monkeypatch):
    monkeypatch.delenv("XDG_STATE_HOME")
    monkeypatch.setenv("HOME", "/dev/null")
    with pytest.raises(InputError, match="Set XDG_STATE_HOME"):
        get_state_directory()
