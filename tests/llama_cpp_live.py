"""spec-decode-checks on real `llama-server`. `nox -s llama-cpp` installs it."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from tokenizers import Tokenizer

from spec_decode_checks import check
from spec_decode_checks._command.main import main
from testbed.llama_cpp import NGRAM, llama_server, with_a_draft_model

BUGS = sorted((Path(__file__).parents[1] / "bugs").glob("llama.cpp-*/*.py"))
# It leaves raw logprobs as they are, so only the tokens can show it.
LIPOGRAM = ("--grammar", "root ::= [^e]*")


def compared(candidate, reference, *only, **options):
    sides = {"candidate_url": candidate, "reference_url": reference}
    report = check(**sides, only=only or None, quick=True, shrink_minutes=0, **options)
    print(report)
    return report


def rows(report, status):
    return {row.name for row in report.checks if row.status == status}


def exit_code(script, url):
    """With nothing but the standard library. A traceback also ends a script with 1."""
    done = subprocess.run([sys.executable, "-I", "-S", script, url], capture_output=True, text=True)
    return done.returncode if "got:" in done.stdout else done.stderr


@pytest.fixture
def plain():
    with llama_server() as url:
        yield url


def test_a_draft_model_fails_for_its_two_real_bugs_and_nothing_else(plain, tmp_path):
    with llama_server(*with_a_draft_model()) as candidate:
        report = compared(candidate, plain, reproducers=tmp_path)
        assert report.candidate.startswith("llama.cpp")
        assert rows(report, "failed") == {"logprobs", "max-model-len"}
        assert rows(report, "passed") >= {"greedy", "penalties", "sampling", "acceptance"}
        assert not rows(report, "inconclusive")
        scripts = [*BUGS, *tmp_path.glob("*.py")]
        assert [(exit_code(s, candidate), exit_code(s, plain)) for s in scripts] == [(1, 0)] * 4


@pytest.mark.parametrize("kind", ["llama.cpp", "openai"])
def test_ngram_drafts_change_no_token(plain, kind):
    with llama_server(*NGRAM) as candidate:
        report = compared(candidate, plain, "greedy", "stop-strings", "sampling", engine=kind)
    report.assert_lossless()
    assert rows(report, "passed") >= {"greedy", "stop-strings", "sampling", "acceptance"}


@pytest.mark.parametrize("kind", ["llama.cpp", "openai"])
def test_wrong_tokens_are_seen_without_the_candidates_logprobs(plain, kind, tmp_path):
    with llama_server(*with_a_draft_model(), *LIPOGRAM) as candidate:
        report = compared(candidate, plain, "greedy", engine=kind, reproducers=tmp_path)
        [script] = (f.reproducer for f in report.findings if f.kind == "wrong token")
        assert (exit_code(script, candidate), exit_code(script, plain)) == (1, 0)


def test_a_script_outlasts_a_neighbour_whose_bytes_are_no_text(
    plain, tiny_model, tmp_path, monkeypatch
):
    with llama_server(*with_a_draft_model()) as candidate:
        [finding] = compared(candidate, plain, "logprobs", reproducers=tmp_path).findings
    script = runpy.run_path(finding.reproducer)["judge"].__globals__
    monkeypatch.setattr("sys.argv", [finding.reproducer, plain])
    steps = script["STEPS"]
    # In a byte-level vocabulary this is 0xFF.
    byte = Tokenizer.from_file(f"{tiny_model.target}/tokenizer.json").token_to_id("ÿ")
    no_text = {"logit_bias": [[byte, 100]], "max_tokens": 8}
    steps.append(steps[0] | no_text)
    assert script["generate"](script["start"](), steps)[-1] == []
    assert script["judge"](script["start"](), **script["ARGUMENTS"]) == 0
    steps[:] = [step | no_text for step in steps]
    with pytest.raises(AssertionError, match="seldom"):
        script["judge"](script["start"](), **script["ARGUMENTS"])


@pytest.mark.parametrize("kind", ["llama.cpp", "openai"])
def test_conformance(kind, capsys):
    with llama_server(*with_a_draft_model()) as url:
        assert main(["conformance", "--url", url, "--engine", kind]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    refused = {"stop-tokens", "score"} if kind == "openai" else {"stop-tokens"}
    assert {name for name, status, *_ in lines if status != "passed"} == refused


def test_against_transformers_in_float32(tiny_model, tmp_path):
    options = {"model": tiny_model.target, "engine": "transformers", "log": tmp_path / "log"}
    with llama_server(*NGRAM) as candidate:
        only = ("greedy", "stop-strings", "max-tokens", "sampling")
        report = compared(candidate, None, *only, **options)
    report.assert_lossless()
    assert rows(report, "passed") >= {*only}
