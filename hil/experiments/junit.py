"""A suite's summary as JUnit XML, which has a failure or an error exactly when the suite does not pass."""

import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from hil.recording.result import Expectation

_INVALID_XML_CHARACTERS = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def write_junit(summary: dict[str, Any], path: Path) -> None:
    root = ElementTree.Element("testsuites")
    suite = _add_element(root, "testsuite", name=summary["name"], time=summary["wall_seconds"])
    for group in summary["groups"]:
        for run in group["runs"]:
            name = f"{group['policy']} on {group['link']}, seed {run['seed']}"
            case = _add_element(
                suite, "testcase", classname=group["scenario"], name=name, time=run["wall_seconds"] or 0
            )
            missed = "; ".join(run["missed"])
            if run["verdict"] == "invalid":
                _add_element(case, "error", message=run["error"])
            elif run["verdict"] == "fail" and group["pass_rate_missed"]:
                _add_element(case, "failure", message=missed)
            elif run["verdict"] == "fail":
                _add_element(case, "skipped", message=f"Missed, within the minimum pass rate: {missed}")
            _add_element(case, "system-out").text = _INVALID_XML_CHARACTERS.sub(
                "?", f"score {run['score']}, run directory {run['folder']}"
            )
        for expectation in map(Expectation.model_validate, group["mean_expectations"]):
            name = f"{group['policy']} on {group['link']}, mean {expectation.measure}"
            case = _add_element(suite, "testcase", classname=group["scenario"], name=name, time=0)
            if not expectation.held:
                _add_element(case, "failure", message=f"mean {expectation}")
    for comparison in summary["baseline"]:
        case = _add_element(suite, "testcase", classname="baseline", name=comparison["group"], time=0)
        if comparison["dropped"]:
            _add_element(
                case,
                "failure",
                message="score changed by {score_change:.3f} on {pairs} seeds (p = {p_value:.2g})".format(**comparison),
            )
        elif not comparison["enough_pairs"]:
            _add_element(case, "skipped", message=f"{comparison['pairs']} paired seeds are too few to show any drop")
    xpath_by_count = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    for element in (root, suite):
        element.attrib |= {name: str(len(suite.findall(xpath))) for name, xpath in xpath_by_count.items()}
    ElementTree.indent(root)
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree.ElementTree(root).write(path, "utf-8", xml_declaration=True)


def _add_element(parent: ElementTree.Element, tag: str, **attributes: object) -> ElementTree.Element:
    return ElementTree.SubElement(
        parent, tag, {key: _INVALID_XML_CHARACTERS.sub("?", str(value)) for key, value in attributes.items()}
    )
