"""An engine's exception as a crash, in whichever of its processes it is raised."""

import contextlib
import os
import re
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection

from .._model.errors import EngineCrash
from .emulation import failing_function

SCRATCH = "SPEC_DECODE_CHECKS_SCRATCH"
_WARMING_UP = re.compile(r", in (profile_run|compile_or_warm_up_model)\n")


def was_running_the_model(crash: EngineCrash) -> bool:
    """Then vLLM had accepted its arguments. An earlier error may be its way to refuse them."""
    return bool(_WARMING_UP.search(crash.traceback))


def crash_of(error: BaseException) -> EngineCrash:
    if isinstance(error, EngineCrash):
        return error
    message = str(error).strip().partition("\n")[0]
    summary = f"{type(error).__name__} in {failing_function(error)}: {message}".removesuffix(": ")
    return EngineCrash(summary, "".join(traceback.format_exception(error)))


def pipe_from_workers(scratch: str) -> Connection:
    """Not a file, since a traceback may hold a secret."""
    os.mkfifo(f"{scratch}/crashes")
    return Connection(os.open(f"{scratch}/crashes", os.O_RDWR))


@contextlib.contextmanager
def telling_of_a_crash() -> Iterator[None]:
    """For a worker. vLLM passes on only one rank's error, and waits for ever after another's."""
    try:
        yield
    except Exception as error:
        # One on another machine has no pipe.
        with contextlib.suppress(OSError, KeyError):
            descriptor = os.open(f"{os.environ[SCRATCH]}/crashes", os.O_WRONLY | os.O_NONBLOCK)
            os.set_blocking(descriptor, True)
            with Connection(descriptor) as pipe:
                pipe.send(crash_of(error))
        raise
