"""The program that hosts one engine and answers its parent's calls."""

import faulthandler
import os
import signal
import sys
import traceback
from multiprocessing.connection import Connection
from typing import Any

from .._model.errors import EngineCrash, RefusedArguments, UsageError
from .registry import build


def serve(calls_fd: int) -> None:
    os.set_inheritable(calls_fd, False)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    parent = Connection(calls_fd)
    engine = None
    while True:
        method, arguments = parent.recv()
        reply: Any = None
        try:
            if engine is None:
                engine = build(*arguments)
            else:
                reply = getattr(engine, method)(*arguments)
        except RefusedArguments as error:
            traceback.print_exc()
            reply = RefusedArguments(str(error), _crash(error.__cause__ or error))
        except UsageError as error:
            traceback.print_exc()
            reply = UsageError(str(error))
        except Exception as error:
            traceback.print_exc()
            reply = _crash(error)
        parent.send(reply)


def _crash(error: BaseException) -> EngineCrash:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    message = str(error).strip().partition("\n")[0]
    summary = f"{type(error).__name__} in {frame.name}: {message}".removesuffix(": ")
    return EngineCrash(summary, "".join(traceback.format_exception(error)))


if __name__ == "__main__":
    serve(int(sys.argv[1]))
