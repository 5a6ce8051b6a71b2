"""Every request to stop becomes one `KeyboardInterrupt`, so that clean-up runs.

spec-decode-checks and determinism-kwargs each have this file, and a test keeps the copies equal.
"""

import math
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

# A wrapper such as `timeout` forwards a signal that its whole process group has also received.
_ECHO_SECONDS = 2


@contextmanager
def interruptible() -> Iterator[None]:
    last, terminals = -math.inf, [stream for stream in (1, 2) if os.isatty(stream)]

    def interrupt(number: int, frame: object) -> None:
        nonlocal last
        for stream in terminals if number == signal.SIGHUP else ():
            # Writing to a terminal that has closed fails, and would end the clean-up.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        if time.monotonic() - last > _ECHO_SECONDS:
            last = time.monotonic()
            raise KeyboardInterrupt

    # CI ends a job with SIGTERM, and a closed terminal with SIGHUP. What `nohup` ignores stays so.
    before = {
        number: signal.signal(number, interrupt)
        for number in signal.Signals
        if number.name in ("SIGINT", "SIGTERM", "SIGHUP")
        and signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
