"""Run vLLM's own tests, unmodified, on the emulated GPU that this is started under.

Without paths, it draws files by seed from those that need a GPU and no model, and from each file
some tests. Each file runs in a process of its own. The tests come from the source distribution of
the installed release.
"""

import argparse
import json
import multiprocessing
import os
import random
import re
import sys
from pathlib import Path

import psutil
import pytest

from testbed.vllm_source import its_own_tests

from .recorder import Recorder
from .tally import print_report

NEEDS_A_GPU = re.compile(
    r"""["']cuda(:\S*)?["']|\.cuda\(|torch\.(cuda|accelerator)\.|\bdevice_type\b"""
    r"|\bis_(cuda|cuda_alike|rocm)\(\)"
)
NEEDS_A_MODEL = re.compile(
    r"\b(vllm_runner|hf_runner|VllmRunner|RemoteOpenAIServer|from_pretrained|snapshot_download"
    r"|hf_hub_download|create_vllm_config|create_scheduler|build_model_context)\b"
    r"|\b(LLM|AsyncLLM|ModelConfig|EngineArgs|AsyncEngineArgs)[(.]"
    r"""|["'][A-Za-z][\w.-]*/[A-Za-z][\w.-]*\d[\w.-]*["']"""  # a name on the hub
)


def main() -> int:
    parser = argparse.ArgumentParser(prog="nox -s vllm-tests --", description=__doc__)
    parser.add_argument("paths", nargs="*", help="files such as tests/kernels/test_x.py")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--files", type=int, default=40, help="how many files to draw")
    parser.add_argument("--tests", type=int, default=10, help="the most to draw from each file")
    parser.add_argument("--timeout", type=int, default=120, help="seconds for each test")
    parser.add_argument("--output", type=Path, default=Path("reports", "vllm-tests"))
    options = parser.parse_args()
    output = options.output.resolve()
    os.chdir(source := its_own_tests())
    if absent := [path for path in options.paths if not Path(path).is_file()]:
        parser.error(f"{source} has no file {absent[0]}; give its path from there")

    files = options.paths or draw_files(options.seed, options.files)
    output.mkdir(parents=True, exist_ok=True)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["vllm.entrypoints.llm", "vllm.v1.worker.gpu_worker"])
    results = {}
    for number, file in enumerate(files, 1):
        print(f"{number} of {len(files)}: {file}", flush=True)
        results[file] = run_file(context, file, options, output / file.replace("/", "."))
    return print_report(results, output)


def draw_files(seed: int, count: int) -> list[str]:
    texts = {str(path): path.read_text("utf-8") for path in Path("tests").rglob("test_*.py")}
    fit = [f for f, text in texts.items() if NEEDS_A_GPU.search(text)]
    fit = sorted(file for file in fit if not NEEDS_A_MODEL.search(texts[file]))
    print(f"Drawing {count} of the {len(fit)} files that need a GPU and no model, by seed {seed}")
    return sorted(random.Random(seed).sample(fit, min(count, len(fit))))


def run_file(context, file: str, options: argparse.Namespace, stem: Path) -> dict[str, dict]:
    """What became of each test that was drawn."""
    records, log = Path(f"{stem}.jsonl"), Path(f"{stem}.log")
    records.write_text("")
    recorder = Recorder(records, options.seed, options.tests)
    process = context.Process(target=run_pytest, args=(file, recorder, options.timeout, log))
    process.start()
    try:
        process.join(options.timeout * (options.tests + 1))
    finally:
        if process.is_alive():
            for each in [*psutil.Process(process.pid).children(recursive=True), process]:
                each.kill()
    lines = records.read_text().splitlines()
    return {record["test"]: record for record in map(json.loads, lines)} or {
        file: {"outcome": "failed", "reason": "pytest ended before it had collected a test"}
    }


def run_pytest(file: str, recorder: Recorder, timeout: int, log: Path) -> None:
    with log.open("w") as output:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
    sys.path.insert(0, str(Path.cwd()))
    arguments = [file, "-ra", "--tb=short", f"--timeout={timeout}", "-p", "no:cacheprovider"]
    pytest.main(arguments, plugins=[recorder])


if __name__ == "__main__":
    sys.exit(main())
