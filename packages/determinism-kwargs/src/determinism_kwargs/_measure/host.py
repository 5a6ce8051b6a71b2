"""A process that imports vLLM once and boots each engine in a fork of itself.

It reads one job folder a line from standard input, and answers each with an exit status. When
standard input closes, as it does when the probe dies, it ends the engine and exits.
"""

import json
import os
import select
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from .._preloading import preload
from . import workload

JOB, OBSERVATION, LOG = "job.json", "observation.json", "log"
PRELOAD = "--preload"


def main() -> None:
    answers = os.dup(1)
    os.dup2(2, 1)  # vLLM logs to standard output.
    if preload([workload.import_vllm] if PRELOAD in sys.argv else []) is not None:
        os.dup2(answers, 1)
        os.execv(sys.executable, [word for word in sys.orig_argv if word != PRELOAD])
    sys.stdout.flush()
    for line in sys.stdin:
        engine = os.fork()
        if engine == 0:
            os.close(answers)
            _boot(Path(json.loads(line)))
        os.write(answers, f"{_wait(engine)}\n".encode())


def _boot(folder: Path) -> NoReturn:
    status = 1
    try:
        os.setpgid(0, 0)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        log = os.open(folder / LOG, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(log, 1)
        os.dup2(log, 2)
        observation = workload.observe(**json.loads((folder / JOB).read_bytes()))
        (folder / OBSERVATION).write_text(json.dumps(observation))
        status = 0
    except BaseException:
        sys.stdout.flush()
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(status)


def _wait(engine: int) -> int:
    try:
        while True:
            ended, status = os.waitpid(engine, os.WNOHANG)
            if ended:
                return os.waitstatus_to_exitcode(status)
            if select.select([sys.stdin], [], [], 0.05)[0]:  # Mid-job, this is the end of input.
                os.kill(engine, signal.SIGKILL)
                sys.exit()
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(engine, signal.SIGKILL)  # Its workers would keep the device.


if __name__ == "__main__":
    main()
