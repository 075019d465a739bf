"""Running a coroutine from synchronous code."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def run_coroutine[Result](coroutine: Coroutine[Any, Any, Result]) -> Result:
    """Run to completion in a new event loop: in another thread if this one has a running loop, as in a notebook."""
    if not _is_loop_running():
        return asyncio.run(coroutine)
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(asyncio.run, coroutine).result()


def _is_loop_running() -> bool:
    try:
        return asyncio.get_running_loop().is_running()
    except RuntimeError:
        return False
