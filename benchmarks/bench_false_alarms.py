"""How often spec-decode-checks calls a correct engine broken, by simulation on the toy engine.

Redrawn: the positions of one default run are kept, and every token is drawn again from its true
distribution, so thousands of full budgets take a minute. The evidence should pass 1/a in at most
a share a of them. Whole runs: every check, quick, each time on another model with other noise.
"""

import sys
from pathlib import Path

import numpy as np

from spec_decode_checks._judge import bets, evidence
from spec_decode_checks._judge.draws import draws_of
from spec_decode_checks._lookup import proposals
from spec_decode_checks._options import Limits, make_effort
from spec_decode_checks._record.candidate import record_candidate
from spec_decode_checks._record.source import Source
from spec_decode_checks._run import run

sys.path.append(str(Path(__file__).parents[1] / "packages/spec-decode-checks/tests"))

from toy_engine import ToyEngine

REDRAWS, WHOLE_RUNS = 5000, 100
NOISES = {"no noise": {}, "bfloat16 noise": {"noise": 0.04, "grid": 0.125}}
LEVELS = (10, 100, evidence.ALARM)


def source(model, config, **kwargs):
    return Source(lambda: ToyEngine(model, config, **kwargs), ())


def peak_evidence(kwargs):
    """The largest log evidence that each redrawn run reaches."""
    candidate = source("toy", {"length": 3}, **kwargs)
    recording = record_candidate(candidate, make_effort(["sampling"]), None, lambda *_: None)
    info, random = recording.identity.info, np.random.default_rng(0)
    winnings = np.zeros((REDRAWS, len(evidence._STRATA), len(bets.BETS)), np.float32)
    peaks = np.zeros(REDRAWS)
    for trial in recording.trials:
        request, answer = trial.case.request, trial.answer
        if request.temperature == 0 or answer.logprobs is None:
            continue
        draws = draws_of(request, answer.tokens, answer.logprobs, error=0)
        first, latest = (
            list(proposals(request.prompt, answer.tokens, info, latest=x)) for x in (False, True)
        )
        positions, columns = draws.probabilities.shape
        gains = np.array(
            [
                bets.settle(draws._replace(drawn=np.full(positions, column)), first, latest).gains
                for column in range(columns)
            ],
            np.float32,
        )
        uniform = random.random((REDRAWS, positions, 1))
        drawn = (uniform > draws.probabilities.cumsum(axis=1)[:, :-1]).sum(axis=2)
        strata = evidence._strata(request, np.array(first), draws.drawn == 0).astype(np.float32)
        winnings += bets.close_request(strata @ gains[drawn, np.arange(positions)])
        total = np.exp(winnings + evidence._LOG_WEIGHTS.astype(np.float32)).sum(axis=(1, 2))
        peaks = np.maximum(peaks, total)
    return peaks


def whole_run_verdict(number, kwargs):
    reference, candidate = (
        source(f"toy-{number}", config, rng=number, **kwargs) for config in (None, {"length": 3})
    )
    effort = make_effort(quick=True, seed=number)
    return run(reference, candidate, effort, Limits(), (None, ()), None, lambda *_: None).verdict


def main():
    print("| Simulation | Event | Count | Allowed | Met |\n|---|---|---|---|---|")
    for name, kwargs in NOISES.items():
        peaks = peak_evidence(kwargs)
        for level in LEVELS:
            count, allowed = int((peaks >= level).sum()), REDRAWS / level
            print(
                f"| {REDRAWS:,} redrawn, {name} | Evidence reaches {level:,.0f} | {count} "
                f"| {allowed:g} | {'yes' if count <= allowed else 'no'} |"
            )
        broken = sum(whole_run_verdict(n, kwargs) == "broken" for n in range(WHOLE_RUNS))
        print(
            f"| {WHOLE_RUNS} whole runs, {name} | Called broken | {broken} | {WHOLE_RUNS / 1000:g} "
            f"| {'no' if broken else 'yes'} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
