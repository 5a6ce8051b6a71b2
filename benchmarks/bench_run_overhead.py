"""A whole default run of spec-decode-checks against the time that its engines take.

The run is the catalogue's repaired engine, on the tiny model: the fastest engine there is, and so
the worst case. Engine time is the wall time of boots, calls and shutdowns, pickling included.
"""

import os
import tempfile
import time
from pathlib import Path

from spec_decode_checks import check
from spec_decode_checks._engines.process import EngineProcess
from testbed.engine import ENGINE_ENV, NGRAM, tiny_engine_kwargs
from testbed.faults import planted
from testbed.faults.entries import REPAIRS
from testbed.tiny_model import tiny_model

GOAL = 1.1


def main():
    os.environ.update(ENGINE_ENV)
    model, spent, call = tiny_model().target, [], EngineProcess._call

    def timed(*args, **kwargs):
        start = time.perf_counter()
        try:
            return call(*args, **kwargs)
        finally:
            spent.append(time.perf_counter() - start)

    EngineProcess._call = timed
    with tempfile.TemporaryDirectory() as folder, planted(*REPAIRS):
        start = time.perf_counter()
        report = check(model, NGRAM, engine_kwargs=tiny_engine_kwargs(), log=Path(folder, "log"))
        report.write_json(Path(folder, "report.json"))
        report.write_html(Path(folder, "report.html"))
        whole = time.perf_counter() - start
    report.assert_lossless()
    ratio = whole / sum(spent)
    print("| What | Against | Ratio | Goal | Met |\n|---|---|---|---|---|")
    print(
        f"| A whole run, {whole:.1f} s | Engine boots and calls, {sum(spent):.1f} s | {ratio:.3f} "
        f"| At most {GOAL} | {'yes' if ratio <= GOAL else 'no'} |"
    )


if __name__ == "__main__":
    main()
