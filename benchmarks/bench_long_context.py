"""The memory that a default run of spec-decode-checks takes at a context of 32,768 tokens.

The engine is real vLLM with the tiny model behind a sliding window. Its process is not counted.
"""

import os
import resource
import tempfile
from pathlib import Path

from spec_decode_checks import check
from testbed.engine import ENGINE_ENV, NGRAM, tiny_engine_kwargs
from testbed.faults import planted
from testbed.faults.entries import REPAIRS
from testbed.goals import print_table
from testbed.tiny_variants import LONG_CONTEXT, variant

GOAL_MB = 1000


def main():
    os.environ.update(ENGINE_ENV)
    kwargs = tiny_engine_kwargs(max_model_len=LONG_CONTEXT)
    with tempfile.TemporaryDirectory() as folder, planted(*REPAIRS):
        report = check(variant("window"), NGRAM, engine_kwargs=kwargs, log=Path(folder, "log"))
        report.write_json(Path(folder, "report.json"))
        report.write_html(Path(folder, "report.html"))
    report.assert_lossless()
    memory, bounds = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000, report.bounds
    what = f"Peak memory, with prompts of {bounds.longest_prompt:,} tokens"
    what += f" and outputs of {bounds.longest_output:,}"
    print_table([(what, "-", f"{memory:.0f} MB", "Under 1 GB", memory < GOAL_MB)])


if __name__ == "__main__":
    main()
