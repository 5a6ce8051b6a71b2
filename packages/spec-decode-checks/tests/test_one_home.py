"""What it takes to add a parameter, an option or a server, tried on a copy of the package."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import spec_decode_checks

TESTS = Path(__file__).parent


@pytest.fixture
def package(tmp_path):
    source = Path(spec_decode_checks.__file__).parent
    return shutil.copytree(source, tmp_path / source.name)


def add_row(file, before, row):
    file.write_text(file.read_text().replace(before, f"    {row}\n{before}", 1))


def run_with(package, program):
    env = {"PYTHONPATH": f"{package.parent}:{TESTS}"}
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


NEW_PARAMETER = """
from msgspec.structs import replace
from in_process import launcher, rewriting, speculating, row
from spec_decode_checks import Request
from spec_decode_checks._engines.offline.vllm.params import sampling_fields
from spec_decode_checks._engines.servers.sglang.params import TAKES
from spec_decode_checks._explore import explore
from spec_decode_checks._run import make_workload
from spec_decode_checks._session import Session, TriageOptions
from toy_engine import ToyEngine

print(sampling_fields(Request(prompt=(1,), max_tokens=1, salt="a"))["salt"], "salt" in TAKES)
wrong = rewriting(lambda request, answer: replace(answer, text="?") if request.salt else answer)
print(row(speculating(wrong, only=["parameter-pairs"]), "parameter-pairs").status)
sides = launcher(ToyEngine), launcher(wrong, {"length": 3})
session = Session(*sides, triage_options=TriageOptions(shrink_minutes=1))
report = explore(session, make_workload(sampled_tokens=4000), 5, is_done=bool)
print(*(finding.id for finding in report.findings))
"""


def test_a_row_gets_a_parameter_sent_paired_explored_and_shrunk(package):
    row = 'salt: Annotated[str | None, Parameter(("a", "b"), taken_by="engine")] = None'
    add_row(package / "_model/requests.py", "    json_schema: ", row)
    assert run_with(package, NEW_PARAMETER) == ["a False", "failed", "wrong-text-salt"]


NEW_OPTION = """
from spec_decode_checks._command.arguments import build_parser
from spec_decode_checks._model.options import as_words, with_defaults

given = vars(build_parser().parse_args(["run", "toy", "--warm-up", "3"]))
print(given["warm_up"] + with_defaults()["warm_up"], *as_words(given))
"""


def test_a_row_gives_an_option_its_keyword_flag_and_replay(package):
    row = 'warm_up: Annotated[int, Option("requests", "N", "batches to send first", 1)]'
    add_row(package / "_model/options.py", "    seed: ", row)
    assert run_with(package, NEW_OPTION) == ["4 toy --warm-up 3"]


NEW_SERVER = """
from spec_decode_checks._engines.registry import SERVER_KINDS, driver_in
from spec_decode_checks._model.side import *
from spec_decode_checks._reproducers.engines import target_of

driver = driver_in(SERVER_KINDS["newcomer"])
print(*SERVER_KINDS)
can = {"features": frozenset(), "speculates": True, "top_logprobs": 0, "listed_logprobs": 0}
can = Capabilities(**can, semantics=driver.semantics)
identity = Identity(info=None, capabilities=can, probes=(), first_logprobs=())
print(target_of(Side(url="http://127.0.0.1"), identity, 64).modules[-1])
"""


def test_a_folder_makes_a_server_known_to_detection_and_to_reproducers(package):
    servers = package / "_engines/servers"
    driver = shutil.copytree(servers / "sglang", servers / "newcomer") / "driver.py"
    driver.write_text(driver.read_text().replace('"SGLang",', '"Newcomer",'))
    assert run_with(package, NEW_SERVER) == [
        "llama.cpp newcomer sglang vllm openai",
        "_engines.servers.newcomer.script",
    ]


def test_an_unknown_keyword_is_named():
    with pytest.raises(TypeError, match="there is no option 'tolerence'"):
        spec_decode_checks.check("toy", tolerence=1)
