"""Make docs/report.png: the top of the report of a `ridge` run, at a moment when a token is relayed to the station."""

import argparse
import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

import hil
from hil.link.channel.records import DeliveryStatus
from hil.report.runs import open_run, read_history


def select_frame_and_vehicle(directory):
    """Return a mid-task frame just after a relayed token reached the station, and the vehicle that relayed it."""
    history = read_history(open_run(directory))
    station = history.positions.shape[1]
    hops = history.hops
    relayed = hops[(hops["receiver"] == station) & (hops["hop"] > 0) & (hops["status"] == DeliveryStatus.DELIVERED)]
    target_s = history.task_start_s + 0.45 * (history.task_end_s - history.task_start_s)
    hop = relayed[abs(relayed["due_s"] - target_s).argmin()]
    return round(10 * hop["due_s"]) + 1, hop["sender"] + 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", help="Default: sitl where PX4 is found.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--directory", type=Path, help="A run directory to keep, or to reuse.")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "docs" / "report.png")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        directory = options.directory or Path(scratch, "run")
        if not directory.exists():
            hil.run("ridge", backend=options.backend, seed=options.seed, out=directory)
        frame, vehicle = select_frame_and_vehicle(directory)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1320, "height": 1600})
        page.goto(hil.write_report(directory).resolve().as_uri())
        page.wait_for_selector("body[data-ready]")
        page.locator("#time").fill(str(frame))
        page.click(f"#vehicles button:nth-child({vehicle})")
        # Zoom in, and drag the map up until the station is in view again.
        page.click("#zoom-in")
        map_box = page.locator("#map").bounding_box()
        page.mouse.move(map_box["x"] + 20, map_box["y"] + 0.5 * map_box["height"])
        page.mouse.down()
        page.mouse.move(map_box["x"] + 20, map_box["y"] + 0.23 * map_box["height"])
        page.mouse.up()
        page.wait_for_timeout(500)
        last_chart = page.locator("#loss").bounding_box()
        page.screenshot(
            path=options.out, clip={"x": 0, "y": 0, "width": 1320, "height": last_chart["y"] + last_chart["height"] + 6}
        )


if __name__ == "__main__":
    main()
