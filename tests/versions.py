"""Two releases of vLLM against each other. `nox -s versions` gives each its own Python.

The community CPU build is also a port: it has attention kernels and a sampler of its own.
"""

import os
import sys

from spec_decode_checks import check
from testbed.engine import NGRAM, tiny_engine_kwargs, vllm_distribution


def test_the_newest_release_with_drafts_against_the_cpu_lanes_without(tiny_model, tmp_path):
    report = check(
        tiny_model.target,
        NGRAM,
        engine_kwargs=tiny_engine_kwargs(),
        candidate_python=os.environ["NEWEST_PYTHON"],
        candidate_env={"INTERPRETED_VLLM": "1", "CUDA_VISIBLE_DEVICES": ""},
        reference_python=sys.executable,
        quick=True,
        shrink_minutes=0,
        log=tmp_path / "engines.log",
    )
    print(report)
    real = [finding for finding in report.findings if finding.kind == "surplus prompt logprobs"]
    assert [finding.check for finding in real] == ["one-token-prompts"], "see docs/bugs.md"
    # The newest release takes special tokens out of a grammar's vocabulary, and raw logprobs are
    # normalised after its mask. Whether that shows depends on the tiny model's weights.
    for finding in (finding for finding in report.findings if finding not in real):
        assert finding.kind == "wrong raw_logprobs"
        assert {"json_schema", "regex"} & {*finding.needs}
    assert "inconclusive" not in {report.verdict, *(row.status for row in report.checks)}
    assert report.reference == f"vLLM {vllm_distribution().version}" != report.candidate
    assert report.noise.tolerance < 1e-3
