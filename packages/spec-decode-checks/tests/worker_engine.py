"""A toy engine that waits for ever for a worker that has failed."""

import contextlib
import os
import time

from toy_engine import ToyEngine

from spec_decode_checks._engines.crashes import telling_of_a_crash


class WithAWorker(ToyEngine):
    def _misbehave(self):
        if self.fault != "raise":
            return
        if os.fork() == 0:
            with contextlib.suppress(IndexError), telling_of_a_crash():
                super()._misbehave()
        time.sleep(600)
