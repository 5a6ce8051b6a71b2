"""Two official releases of vLLM against each other: the installed one, and that in OLDER_VLLM."""

import importlib.metadata
import os

from spec_decode_checks import check
from testbed.engine import NGRAM, tiny_engine_kwargs


def test_the_newest_release_with_drafts_against_the_one_before_without(tiny_model, tmp_path):
    folder = os.environ["OLDER_VLLM"]
    [older] = importlib.metadata.distributions(name="vllm", path=[folder])
    report = check(
        tiny_model.target,
        NGRAM,
        engine_kwargs=tiny_engine_kwargs(),
        reference_env={"PYTHONPATH": folder},
        quick=True,
        shrink_minutes=0,
        log=tmp_path / "engines.log",
    )
    print(report)
    found = [(finding.check, finding.kind) for finding in report.findings]
    assert found == [("one-token-prompts", "surplus prompt logprobs")], "see docs/bugs.md"
    assert "inconclusive" not in {row.status for row in report.checks}
    assert report.candidate == f"vLLM {importlib.metadata.version('vllm')}"
    assert report.reference == f"vLLM {older.version}" != report.candidate
    assert report.noise.tolerance < 1e-3
