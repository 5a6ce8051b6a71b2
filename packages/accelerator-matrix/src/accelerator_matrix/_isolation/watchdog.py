"""Ends a pytest process's isolated tests if that process is killed. One runs beside each."""

import os
import select
import signal
import sys

from accelerator_matrix import _process_tree


def main() -> None:
    owner, first_mark, last_mark = map(int, sys.argv[1:])
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # Standard input closes when the owner dies, unless something that it forked lives on.
    while os.getppid() == owner and not select.select([sys.stdin], [], [], 0.5)[0]:
        pass
    _process_tree.end(range(first_mark, last_mark + 1))
