"""Every request to stop becomes one `KeyboardInterrupt`, so that clean-up runs."""

import math
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

# A wrapper such as `timeout` forwards a signal that its whole process group has also received.
_ECHO_SECONDS = 2


@contextmanager
def interruptible() -> Iterator[None]:
    last = -math.inf

    def interrupt(number: int, frame: object) -> None:
        nonlocal last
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
