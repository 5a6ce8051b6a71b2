"""How often spec-decode-checks calls a correct engine broken, by simulation on the toy engine.

Redrawn: the positions of one default run are kept, and every token is drawn again from its true
distribution, so thousands of full budgets take a minute. The evidence should pass 1/a in at most
a share a of them. Whole runs: every check, quick, each time on another model with other noise.
"""

import multiprocessing
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from scipy import stats

from spec_decode_checks._model.prompts import Prompts
from spec_decode_checks._model.recording import responses
from spec_decode_checks._oracles import alternatives, e_value
from spec_decode_checks._oracles.draws import draws_of
from spec_decode_checks._oracles.lookup import proposals
from spec_decode_checks._oracles.tail import DEPTHS
from spec_decode_checks._run import make_workload
from spec_decode_checks._runner.candidate import record_candidate

sys.path.append(str(Path(__file__).parents[1] / "packages/spec-decode-checks/tests"))

from in_process import compared, launcher
from noisy_engines import BFLOAT16, Spiky
from toy_engine import ToyEngine

REDRAWS = 5000
LEVELS = (10, 100, e_value.ALARM)
NOISES = {"no noise": {}, "bfloat16 noise": BFLOAT16}
# Without an alarm, 3,000 runs put the rate under 1 in 1,000 with 95% confidence.
WHOLE_RUNS = {
    "no noise": (500, {}),
    "bfloat16 noise": (2000, BFLOAT16),
    "bfloat16 noise, a spike in 2,000 positions": (500, {**BFLOAT16, "every": 2000}),
}
GOAL = 1e-3


def peak_evidence(kwargs):
    """The largest log evidence that each redrawn run reaches."""
    candidate = launcher(ToyEngine, {"length": 3}, **kwargs)
    recording = record_candidate(
        candidate, make_workload(only=["sampling"]), Prompts(), lambda *_: None
    )
    info, random = recording.identity.info, np.random.default_rng(0)
    winnings = np.zeros((REDRAWS, len(e_value._STRATA), len(alternatives.ALTERNATIVES)), np.float32)
    peaks = np.zeros(REDRAWS)
    for response in responses(*recording.scenario_runs):
        request, answer = response.request, response.completion
        if request.temperature == 0 or answer.logprobs is None:
            continue
        draws = draws_of(request, answer.tokens, answer.logprobs, error=0)
        first, latest = (
            list(proposals(request.prompt, answer.tokens, info, latest=x)) for x in (False, True)
        )
        positions, columns = draws.probabilities.shape
        # The bets on the tail are left out: the logprobs do not say how often they would win.
        draws = draws._replace(
            deep_chances=np.ones((positions, len(DEPTHS))), surprise=np.ones(positions)
        )
        gains = np.array(
            [
                alternatives.settle(
                    draws._replace(drawn=np.full(positions, column)), first, latest
                ).gains
                for column in range(columns)
            ],
            np.float32,
        )
        uniform = random.random((REDRAWS, positions, 1))
        drawn = (uniform > draws.probabilities.cumsum(axis=1)[:, :-1]).sum(axis=2)
        strata = e_value._strata(request, np.array(first), draws.drawn == 0).astype(np.float32)
        winnings += alternatives.close_request(strata @ gains[drawn, np.arange(positions)])
        total = np.exp(winnings + e_value._LOG_WEIGHTS.astype(np.float32)).sum(axis=(1, 2))
        peaks = np.maximum(peaks, total)
    return peaks


def whole_run_verdict(number, kwargs):
    configs = (None, {"length": 3})
    sides = (launcher(Spiky, config, f"toy-{number}", rng=number, **kwargs) for config in configs)
    report = compared(*sides, quick=True, seed=number)
    if report.verdict != "lossless":
        print(f"run {number} is {report.verdict}: {report.reason}", file=sys.stderr)
    return report.verdict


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
    print("\n| Whole runs | Lossless | Inconclusive | Broken |\n|---|---|---|---|", flush=True)
    total = Counter()
    with multiprocessing.get_context("spawn").Pool() as pool:
        for kind, (name, (count, kwargs)) in enumerate(WHOLE_RUNS.items()):
            runs = [(10_000 * kind + n, kwargs) for n in range(count)]
            total += (verdicts := Counter(pool.starmap(whole_run_verdict, runs, chunksize=10)))
            cells = (verdicts[verdict] for verdict in ("lossless", "inconclusive", "broken"))
            print(f"| {count:,}, {name} | {' | '.join(map(str, cells))} |", flush=True)
    broken, runs = total["broken"], total.total()
    bound = stats.beta.ppf(0.95, broken + 1, runs - broken)
    print(
        f"\nFalse alarms: {broken} in {runs:,}, at most {bound:.2%} (95%); the goal is {GOAL:.1%}."
    )


if __name__ == "__main__":
    main()
