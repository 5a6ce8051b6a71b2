"""The smallest steady error that spec-decode-checks sees in real bfloat16 noise.

One quick run of SmolLM2 on real vLLM is recorded. Each error is then added to the logits behind
the candidate's logprobs, in steps of a quarter, and the run is judged again: once by the largest
gap alone, and once by the distribution of gaps.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from spec_decode_checks._findings.causes import with_estimates
from spec_decode_checks._findings.comparison import Comparison
from spec_decode_checks._model.prompts import Prompts
from spec_decode_checks._model.workload import Thresholds
from spec_decode_checks._oracles.gaps import side_by_side
from spec_decode_checks._oracles.mismatches import Tolerances
from spec_decode_checks._oracles.noise import measure
from spec_decode_checks._oracles.systematic import SystematicErrors
from spec_decode_checks._reference import record_reference
from spec_decode_checks._report.verdict import report_of
from spec_decode_checks._run import make_workload
from spec_decode_checks._runner.candidate import record_candidate
from testbed.engine import ENGINE_ENV, NGRAM, tiny_engine_kwargs
from testbed.launchers import launchers

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WORKLOAD = make_workload(only=["greedy", "logprobs", "penalties"], quick=True)
SIZES = 0.002 * 1.25 ** np.arange(36)


def errors(comparisons):
    """By name: what each adds to the listed logits, at size 1."""
    commonest = np.bincount(
        np.concatenate([c.own.ids[:, :5].ravel() for c in comparisons])
    ).argmax()
    return {
        "All logits scaled, by a share": lambda own, _: own.values - own.values[:, :1],
        "The likeliest token raised": lambda own, _: own.ids == own.ids[:, :1],
        "One common token raised": lambda own, _: own.ids == commonest,
        "Further noise, by its standard deviation": lambda own, n: np.random.default_rng(n).normal(
            size=own.ids.shape
        ),
    }


def distorted(comparison, added):
    """Normalised again, as if the tokens beyond the list moved with the last in it."""
    own = comparison.own
    rest = np.maximum(1 - np.exp(own.values).sum(axis=1), 0) * np.exp(added[:, -1])
    values = own.values + added
    values -= np.log(np.exp(values).sum(axis=1) + rest)[:, None]
    nearest = np.abs(own.values - own.chosen[:, None]).argmin(axis=1)[:, None]
    chosen = own.chosen + np.take_along_axis(values - own.values, nearest, 1)[:, 0]
    return side_by_side(replace(own, values=values, chosen=chosen), comparison.reference)


def table(reference, candidate):
    judged = Comparison(reference, candidate, Thresholds())
    report_of(judged, with_estimates([], judged.failures)).assert_lossless()
    noise = measure(reference.noise)
    clean = judged.run.raw_comparisons
    positions = sum(len(comparison.gaps) for comparison in clean)
    print(f"{positions:,} positions, tolerance {noise.tolerance:.2g}\n")
    print("| Error | Largest gap alone | Distribution of gaps | Ratio |\n|---|---|---|---|")
    for name, direction in errors(clean).items():

        def at(size, direction=direction):
            return [distorted(c, size * direction(c.own, n)) for n, c in enumerate(clean)]

        largest = next(s for s in SIZES if any(c.beyond(noise.tolerance).any() for c in at(s)))
        systematic = next(
            s for s in SIZES if any(SystematicErrors(at(s), Tolerances(noise, {})).symptoms())
        )
        print(
            f"| {name} | {largest:.2g} | {systematic:.2g} | {largest / systematic:.1f} |",
            flush=True,
        )


def main():
    os.environ.update(ENGINE_ENV)
    kwargs = tiny_engine_kwargs(dtype="bfloat16", kv_cache_memory_bytes=2**29)
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = launchers(MODEL, NGRAM, Path(folder, "log"), engine_kwargs=kwargs)
        candidate = record_candidate(theirs, WORKLOAD, Prompts(), lambda *_: None)
        reference = record_reference(ours, candidate, lambda *_: None)
    table(reference, candidate)


if __name__ == "__main__":
    main()
