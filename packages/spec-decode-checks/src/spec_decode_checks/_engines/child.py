"""The program that imports an engine once, and boots each instance of it in a fork of itself."""

import faulthandler
import importlib
import os
import signal
import sys
import traceback
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import Any, NoReturn

import numpy as np

from .._model.errors import RefusedArguments, UsageError
from .._preloading import preload
from .crashes import crash_of
from .registry import BUILT_IN, build, driver_in


def host(control_fd: str, engine: str, most_stages: str = "9") -> NoReturn:
    """Take a connection for each boot, and answer with the exit code once that engine has ended."""
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    stages = driver_in(BUILT_IN[engine]).imports if engine in BUILT_IN else ()
    if (forkable := preload(stages[: int(most_stages)])) is not None:
        program = sys.orig_argv[: -len(sys.argv) + 1]
        os.execv(sys.executable, [*program, control_fd, engine, str(forkable)])
    control = Connection(int(control_fd))
    while True:
        calls = Connection(recv_handle(control))
        if not (child := os.fork()):
            control.close()
            _serve(calls)
        calls.close()
        control.send(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def _serve(parent: Connection) -> NoReturn:
    os.set_inheritable(parent.fileno(), False)
    importlib.invalidate_caches()
    np.random.seed()  # or both sides would make the same draws
    engine = None
    while True:
        method, arguments = parent.recv()
        reply: Any = None
        try:
            if engine is None:
                side, variables = arguments
                os.environ.update(variables)
                engine = build(side)
            else:
                reply = getattr(engine, method)(*arguments)
        except RefusedArguments as error:
            traceback.print_exc()
            reply = RefusedArguments(str(error), crash_of(error.__cause__ or error))
        except UsageError as error:
            traceback.print_exc()
            reply = UsageError(str(error))
        except Exception as error:
            traceback.print_exc()
            reply = crash_of(error)
        parent.send(reply)


if __name__ == "__main__":
    host(*sys.argv[1:])
