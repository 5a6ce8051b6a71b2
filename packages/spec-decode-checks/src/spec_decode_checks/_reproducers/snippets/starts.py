"""The ways in which a script starts."""

import importlib.util
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

from ..._engines.script_data import (
    ARGUMENTS,
    ENGINE,
    FOLDERS,
    MODEL,
    SETTINGS,
    SPECULATIVE_CONFIG,
    STEPS,
    TIMEOUT,
    VARIABLES,
    WITHHELD_VARIABLES,
    judge,
    observe,
    start,
)
from .judges import play, show


def attempt() -> int:
    try:
        return judge(start(), **ARGUMENTS)
    except Exception:
        traceback.print_exc()
        return 125


def work(connection: Any) -> None:
    os.setsid()
    try:
        engine = start()
        connection.send("started")
        for _ in range(ARGUMENTS["tries"]):
            for answers in play(engine):
                assert answers or not all(isinstance(s, dict) for s in STEPS), "no answer came"
                for answer in answers:
                    observe(answer)
            connection.send("answered")
    except Exception as error:
        traceback.print_exc()
        connection.send(ascii(error))


def attempt_in_a_child() -> int:
    """So that a hang or a fatal signal is seen too."""
    context = multiprocessing.get_context("spawn")
    near, far = context.Pipe()
    process = context.Process(target=work, args=(far,))
    process.start()
    far.close()
    try:
        for expected, seconds in [("started", 3600), *ARGUMENTS["tries"] * [("answered", TIMEOUT)]]:
            try:
                got = near.recv() if near.poll(seconds) else f"no answer in {seconds} s"
            except EOFError:
                process.join()
                got = f"the process ended with {process.exitcode}"
            if got != expected:
                break
    finally:
        try:
            os.killpg(int(str(process.pid)), signal.SIGKILL)
        except ProcessLookupError:
            process.kill()
    status = show("The engine", expected, got, got != expected)
    is_the_bug = ARGUMENTS["fails_to_start"] and not got.startswith("ModuleNotFoundError")
    return 125 if status and expected == "started" and not is_the_bug else status


def with_the_engine() -> int:
    """It is the one that PYTHONPATH names, or else this folder's, or else the installed one."""
    os.environ.update(VARIABLES | dict(os.environ))
    sys.path.insert(1 + len(os.environ.get("PYTHONPATH", "").split(":")), str(Path.cwd()))
    sys.path += FOLDERS
    found = importlib.util.find_spec(ENGINE.partition(":")[0].partition(".")[0])
    print("engine:  ", found and found.origin)
    return attempt()


def with_withheld_values() -> int:
    status = with_the_engine()
    lacking = [name for name in WITHHELD_VARIABLES if os.environ.get(name, "***") == "***"]
    if "'***'" in repr([MODEL, SPECULATIVE_CONFIG, SETTINGS]):
        lacking.append("each setting that this file has as three stars")
    if lacking and (status != 1 or ARGUMENTS.get("fails_to_start")):
        print("Give the values that the run had for:", ", ".join(lacking))
        return 125
    return status


def run_the_checks_again() -> int:
    """No short script shows this finding, so it runs spec-decode-checks again."""
    commands, program = ARGUMENTS["commands"], [sys.executable, "-m", "spec_decode_checks"]
    if ARGUMENTS["has_a_checkout"]:
        # The candidate is the checkout that PYTHONPATH names, or else this folder.
        checkout = ":".join(filter(None, [os.environ.pop("PYTHONPATH", ""), str(Path.cwd())]))
        commands[0] += ["--candidate-env", f"PYTHONPATH={checkout}"]
        program.insert(1, "-P")
    os.environ["PYTHONPATH"] = ":".join(filter(None, [os.environ.get("PYTHONPATH"), *FOLDERS]))
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        commands[-1] += ["--json", file.name, *["--shrink-minutes=0"] * (len(commands) == 1)]
        if any(subprocess.run([*program, *words]).returncode == 2 for words in commands):
            return 125
        if not (content := Path(file.name).read_bytes()):
            return 125
    report = json.loads(content)
    found = report["findings"] + report.get("engine_bugs", [])
    got = [each["message"] for each in found if each["kind"] == ARGUMENTS["kind"]]
    status = show("Findings of this kind", "none", got, bool(got))
    return 125 if not status and report["verdict"] == "inconclusive" else status
