"""The built wheel, away from the checkout, without torch and without a writable cache directory."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

from helpers import ROOT, write_scenario


def test_read_only_wheel_flies_without_torch_or_home():
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", ROOT], check=True)
    site_directory = Path("site").resolve()
    with zipfile.ZipFile(next(Path("dist").glob("*.whl"))) as wheel:
        wheel.extractall(site_directory)
    assert {path.name for path in site_directory.iterdir() if path.suffix != ".dist-info"} == {"hil", "firmware_bridge"}
    for module_name in ("torch", "onnx", "ray"):
        (site_directory / f"{module_name}.py").write_text("raise ImportError")
    # Root ignores permissions, but cannot create a directory where a file is.
    for directory in {path.parent for path in site_directory.rglob("*.py")}:
        (directory / "__pycache__").touch()
    Path("tmp").mkdir()
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "NUMBA_"))}
    environment |= {"PYTHONPATH": str(site_directory), "HOME": os.devnull, "TMPDIR": str(Path("tmp").resolve())}

    def run_python(*arguments):
        return subprocess.check_output([sys.executable, *arguments], env=environment, text=True)

    assert str(site_directory / "hil/data") in run_python("-c", "import hil.config.names as n; print(n.list_links())")
    scenario = write_scenario(policy="student")
    result = json.loads(run_python("-m", "hil", "run", scenario, "--backend", "builtin", "--json"))
    assert (result["verdict"], result["policy"]) == ("pass", "student")
    assert not list(Path().rglob("*.nbi"))
