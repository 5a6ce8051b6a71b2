"""How a child begins and ends, so that it neither disturbs its parent nor hangs on its leaks."""

import atexit
import gc
import os
import sys
import traceback
import warnings
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn


def fork(work: Callable[[], None]) -> int:
    """Do the work in a forked child, and return the child's pid."""
    parent = os.getpid()
    flush_output()
    try:
        with warnings.catch_warnings():
            # Every xdist worker has a second thread. The lane asked for fork regardless.
            warnings.simplefilter("ignore", DeprecationWarning)
            pid = os.fork()
        if pid:
            return pid
        _disown_inherited_state()
        try:
            work()
        except BrokenPipeError:
            leave(1)  # The parent is gone.
        except BaseException:
            traceback.print_exc()
            leave(1)
        leave(0)
    finally:
        # Not even an early Ctrl-C may carry a child back into its parent's code.
        if os.getpid() != parent:
            os._exit(1)


def _disown_inherited_state() -> None:
    """After a fork: nothing that the parent made may be collected or cleaned up from here."""
    gc.freeze()
    atexit._clear()
    finalize: Any = weakref.finalize
    finalize._registered_with_atexit = False
    for info in finalize._registry.values():
        info.atexit = False
    _forget_multiprocessing_children()


def leave(status: int) -> NoReturn:
    """Exit as the interpreter would, but wait for no thread or process that the test left."""
    try:
        collect_engines()
        _forget_multiprocessing_children()
        atexit._run_exitfuncs()
        if util := sys.modules.get("multiprocessing.util"):
            util._exit_function()
        flush_output()
    finally:
        os._exit(status)


def collect_engines() -> None:
    """Let an engine that is merely unreferenced stop its processes: they are not leaks."""
    with suppress(ChildProcessError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        gc.collect()


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()


def _forget_multiprocessing_children() -> None:
    if process := sys.modules.get("multiprocessing.process"):
        process._children.clear()
