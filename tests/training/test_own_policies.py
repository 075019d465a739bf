"""Users' own policies, as Python classes and as bundles."""

import runpy
from pathlib import Path

import pytest
from helpers import ROOT, create_simulator, run_hil

import hil

EXAMPLES = ROOT / "examples/own_policy"
RECURRENT = f"{EXAMPLES}/recurrent.py:CallHome"


def measure_communication_gain(policy):
    comm_scores, no_comm_scores = (
        create_simulator(seeds=range(50), policy=policy, link=link).run_episodes()["score"]
        for link in ("lossy20", "blackout")
    )
    return (comm_scores - no_comm_scores).mean()


def test_torch_module_exports_as_a_bundle():
    runpy.run_path(str(EXAMPLES / "export.py"))
    assert hil.check("my-bundle")["token_bytes"] == 4
    assert measure_communication_gain("my-bundle") > 0.4


def test_recurrent_class_with_a_custom_token_runs(short):
    assert measure_communication_gain(RECURRENT) > 0.4
    result = run_hil("run", short, "--policy", RECURRENT, "--backend", "builtin", "--json").json
    assert result["verdict"] == "pass"
    assert result["link"]["bytes_on_air"] == 10 * result["link"]["sent"] > 0
    assert "recurrent.py" in result["sha256"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def act(self, observations, inbox): return 1 / 0", r"policy.py, line 3: ZeroDivisionError"),
        (
            "def act(self, observations, inbox): return observations",
            r"act: for 3 agents should have the shape \(3, 2\)",
        ),
        ("def act(self, observations, inbox): return 'north'", "should be an array"),
        ("def act(self, observations, inbox) oops", "SyntaxError"),
        ("pass", "has no act"),
        ("act, terms = None, hil.Terms(hil.TokenFormat((20,)))", "token_bits"),
        ("act, terms = None, hil.Terms(hil.TokenFormat(()), 0.25)", "multiple of the tick"),
    ],
)
def test_policy_class_error_names_its_cause(short, body, message):
    Path("policy.py").write_text(f"import hil\nclass UserPolicy(hil.Script):\n    {body}\n")
    with pytest.raises(hil.InputError, match=message):
        create_simulator(short, policy="policy.py:UserPolicy").run_episodes()


def test_safety_filter_bounds_a_policy_class(short):
    Path("policy.py").write_text(
        "import hil\nclass UserPolicy(hil.Script):\n"
        "    def act(self, observations, inbox): return observations[:, :2] * 0 + 1e6\n"
    )
    measures = create_simulator(short, policy="policy.py:UserPolicy").run_episodes()
    assert measures["fence_breaches"][0] == measures["collisions"][0] == 0 < measures["guard_interventions"][0]
