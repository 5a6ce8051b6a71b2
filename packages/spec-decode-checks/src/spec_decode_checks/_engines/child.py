"""The program that hosts one engine and answers its parent's calls."""

import faulthandler
import os
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from typing import Any

from .._model.errors import EngineCrash, UsageError
from .registry import build


def serve(calls_fd: int, lifeline_fd: int) -> None:
    for fd in (calls_fd, lifeline_fd):
        os.set_inheritable(fd, False)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    threading.Thread(target=_die_with_parent, args=(lifeline_fd,), daemon=True).start()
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
        except UsageError as error:
            traceback.print_exc()
            reply = UsageError(str(error))
        except Exception as error:
            traceback.print_exc()
            frame = traceback.extract_tb(error.__traceback__)[-1]
            message = str(error).strip().partition("\n")[0]
            summary = f"{type(error).__name__} in {frame.name}: {message}".removesuffix(": ")
            reply = EngineCrash(summary, traceback.format_exc())
        parent.send(reply)


def _die_with_parent(lifeline_fd: int) -> None:
    """The pipe closes even when the parent is killed, and then no engine may keep the device."""
    os.read(lifeline_fd, 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    serve(int(sys.argv[1]), int(sys.argv[2]))
