"""The Numba decorators for all compiled functions."""

import functools
from collections.abc import Callable
from typing import cast

import numba


def jit_compile[Function: Callable[..., object]](function: Function) -> Function:
    """Compile on first call, and cache the machine code on disk if a cache directory is writable."""
    return _create_dispatcher(function, release_gil=False)


def jit_compile_nogil[Function: Callable[..., object]](function: Function) -> Function:
    """Like `jit_compile`, for a function that blocks in a system call. It releases the GIL."""
    return _create_dispatcher(function, release_gil=True)


def _create_dispatcher[Function: Callable[..., object]](function: Function, release_gil: bool) -> Function:
    njit = functools.partial(numba.njit, error_model="numpy", nogil=release_gil)
    try:
        return cast(Function, njit(cache=True)(function))
    except RuntimeError:
        # NUMBA_CACHE_DIR, __pycache__ and the user's cache directory are all unwritable, so each process compiles.
        # A shared temporary directory is no substitute: Numba unpickles its cache, which runs any code put there.
        return cast(Function, njit(cache=False)(function))
