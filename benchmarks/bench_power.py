"""Generated tokens that each test needs to see each sampling fault, 9 times in 10.

Every fault is planted in real vLLM, and all three tests have the same false-alarm rate.

- Ours and the rank test (Cramér-von Mises on each token's randomised place in its distribution)
  get the same requests, resampled from one default budget. The rank test is told the best time to
  look; ours pays for looking all the time.
- The two-sample chi-square gets what it needs, many short requests on few prompts, and both
  engines' tokens count. Its power follows from the noncentrality that it reaches on them, taken
  at its upper 90% bound, so its figures are lower bounds.

The power curves go to reports/power.svg.
"""

import itertools
import os
import statistics
import tempfile
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path

import numpy as np
from scipy import stats

from spec_decode_checks import Request
from spec_decode_checks._checks import sampling
from spec_decode_checks._checks._factory import RequestFactory
from spec_decode_checks._checks.greedy import GREEDY
from spec_decode_checks._model.prompts import Prompts
from spec_decode_checks._model.recording import ScenarioRun, responses
from spec_decode_checks._oracles import e_value
from spec_decode_checks._oracles.draws import draws_of
from spec_decode_checks._run import make_workload
from spec_decode_checks._runner.identity import identify
from spec_decode_checks._runner.prompts import encoded_prompts
from spec_decode_checks._secrets import Secrets
from testbed.engine import ENGINE_ENV, NGRAM, tiny_engine_kwargs
from testbed.faults import planted
from testbed.faults.entries import REPAIRS, SAMPLING_FAULTS
from testbed.goals import print_table
from testbed.launchers import generate, launchers
from testbed.tiny_model import tiny_model

ALPHA = 1 / e_value.ALARM
RESAMPLES = 200
SHORT_REQUESTS, SHORT_LENGTH = 4800, 5
POOL = np.geomspace(50, 28_000, 56)
UNBOUNDED = np.geomspace(50, 1e7, 200)
GOAL = 20
PLOT = Path("reports/power.svg")


def factory_of(engine):
    prompts = encoded_prompts(engine, engine.describe().info, Prompts(), make_workload(), [])
    given = identify(engine, Secrets()), make_workload(), prompts, engine
    batch = next(GREEDY.baseline(RequestFactory(*given)))
    return RequestFactory(
        *given, list(responses(ScenarioRun(GREEDY.name, batch, engine.run(batch))))
    )


def long_answers(engine, factory):
    for batch in sampling.rounds(factory, factory.workload.sampled_tokens):
        requests = [submit.request for submit in batch]
        for request, answer in zip(requests, generate(engine, requests), strict=True):
            if request.temperature and request.logprobs:
                yield request, answer


def short_counts(engine, prompts, first_seed):
    """Token counts, by output position and kind of request. Seeds differ between the engines."""
    kinds = list(itertools.product(prompts, sampling.SETTINGS))
    counts = defaultdict(Counter)
    for start in range(0, SHORT_REQUESTS, 120):
        requests = [
            Request(
                prompt=prompt,
                max_tokens=SHORT_LENGTH,
                ignore_eos=True,
                seed=first_seed + start + n if n < 36 else None,
                **fields,
            )
            for n, (prompt, fields) in zip(range(120), itertools.cycle(kinds))
        ]
        for n, answer in enumerate(generate(engine, requests)):
            for position in range(1, SHORT_LENGTH):
                counts[position, n % len(kinds)][answer.tokens[position]] += 1
    return counts


def chi_square_power(ours, theirs):
    curves = []
    for position in range(1, SHORT_LENGTH):
        statistic = freedom = 0
        for key in (key for key in ours if key[0] == position):
            table = np.array([(ours[key][t], theirs[key][t]) for t in ours[key] + theirs[key]])
            rare = table.sum(axis=1) < 10
            table = np.vstack([table[~rare], table[rare].sum(axis=0)])
            table = table[table.sum(axis=1) > 0]
            statistic += ((table[:, 0] - table[:, 1]) ** 2 / table.sum(axis=1)).sum()
            freedom += len(table) - 1
        excess = max(statistic - freedom, 0)
        excess += 1.28 * np.sqrt(2 * freedom + 4 * excess)
        critical = stats.chi2.isf(ALPHA / (SHORT_LENGTH - 1), freedom)
        scale = UNBOUNDED / (2 * SHORT_REQUESTS * SHORT_LENGTH)
        curves.append(stats.ncx2.sf(critical, freedom, excess * scale))
    return UNBOUNDED, np.max(curves, axis=0)


def resampled_power(info, answers):
    random = np.random.default_rng(0)
    gains, places, forbidden = [], [], []
    for request, answer in answers:
        alone = e_value.EValue(info)
        forbidden.append(len(alone.add(request, answer.tokens, answer.logprobs)) > 0)
        gains.append(alone._log_ratios)
        draws = draws_of(request, answer.tokens, answer.logprobs, error=0)
        at = np.arange(len(draws.drawn)), draws.drawn
        p = draws.probabilities
        place = p.cumsum(axis=1)[at] - random.random(len(p)) * p[at]
        places.append(np.where(draws.forbidden, 1, place)[draws.forbidden | (draws.drawn >= 0)])
    gains, forbidden = np.array(gains), np.array(forbidden)
    lengths = np.array([len(answer.tokens) for _, answer in answers])
    ours, ranks = np.zeros(len(POOL)), np.zeros(len(POOL))
    for _ in range(RESAMPLES):
        order = random.integers(len(answers), size=len(answers))
        spent = lengths[order].cumsum()
        log_wealth = np.minimum(gains[order].cumsum(axis=0) + e_value._LOG_WEIGHTS, 50)
        alarms = (np.exp(log_wealth).sum(axis=(1, 2)) >= e_value.ALARM) | forbidden[order]
        ours += (spent[alarms.argmax()] if alarms.any() else np.inf) <= POOL
        stream = np.concatenate([places[n] for n in order])
        ranks += [
            stats.cramervonmises(stream[: int(n * len(stream) / spent[-1])], "uniform").pvalue
            < ALPHA
            for n in POOL
        ]
    return (POOL, ours / RESAMPLES), (POOL, ranks / RESAMPLES)


def needed(curve):
    """Tokens for 90% power, and whether that lies beyond what was tried."""
    tokens, power = curve
    return (tokens[(power >= 0.9).argmax()], False) if (power >= 0.9).any() else (tokens[-1], True)


def plot(results):
    colours = {"spec-decode-checks": "#3568b8", "rank test": "#157347", "chi-square": "#d2691e"}
    parts = [
        f'<text x="{40 + 150 * n}" y="18" fill="{colour}" font-weight="bold">{name}</text>'
        for n, (name, colour) in enumerate(colours.items())
    ]
    parts.append('<text x="490" y="18">power (0 to 1, dashed at 0.9) by generated tokens</text>')
    for index, (name, curves) in enumerate(results.items()):
        left, top = 20 + 205 * (index % 4), 55 + 140 * (index // 4)

        def x(tokens, left=left):
            return left + 180 * (np.log10(tokens) - 1.7) / 4.6

        parts.append(
            f'<text x="{left}" y="{top - 8}">{name}</text>'
            f'<path d="M{left} {top}v90h180" fill="none" stroke="#888"/>'
            f'<path d="M{left} {top + 9}h180" stroke="#aaa" stroke-dasharray="3"/>'
        )
        parts += [f'<text x="{x(10**n) - 9:.0f}" y="{top + 104}">1e{n}</text>' for n in range(2, 7)]
        for (tokens, power), colour in zip(curves, colours.values(), strict=True):
            shown = [(t, p) for t, p in zip(tokens, power, strict=True) if t <= 2e6]
            points = " ".join(f"{x(t):.0f},{top + 90 - 90 * p:.0f}" for t, p in shown)
            parts.append(
                f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>'
            )
    PLOT.parent.mkdir(exist_ok=True)
    PLOT.write_text(
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 840 460" font-family="sans-serif" '
        'font-size="11">\n<rect width="840" height="460" fill="#fff"/>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


def measure(log):
    def sources(seed):
        # Room for a whole batch of prompts: a seeded request cannot be prefilled in chunks.
        kwargs = tiny_engine_kwargs(max_num_batched_tokens=4096, max_num_seqs=128, seed=seed)
        return launchers(tiny_model().target, NGRAM, log, engine_kwargs=kwargs)

    with planted(*REPAIRS), closing(sources(0)[0].open()) as reference:
        prompts = [text[-24:] for text in factory_of(reference).continued[:2]]
        expected = short_counts(reference, prompts, first_seed=0)
    for fault in SAMPLING_FAULTS:
        with planted(*fault.plugins), closing(sources(1)[1].open()) as engine:
            factory = factory_of(engine)
            answers = list(long_answers(engine, factory))
            observed = short_counts(engine, prompts, first_seed=SHORT_REQUESTS)
        curves = *resampled_power(factory.info, answers), chi_square_power(expected, observed)
        yield fault.name, curves


def main():
    os.environ.update(ENGINE_ENV)
    print("| Fault | Ours | Rank test | Chi-square, at least |\n|---|---|---|---|")
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, curves in measure(Path(folder, "engines.log")):
            results[name] = curves
            cells = [
                "over " * beyond + f"{float(f'{n:.2g}'):,.0f}" for n, beyond in map(needed, curves)
            ]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
    plot(results)
    what, rows = "Tokens to detect a fault, as the median ratio", []
    for column, label, goal in ((2, "Chi-square", GOAL), (1, "The rank test", 1)):
        ratio = statistics.median(needed(c[column])[0] / needed(c[0])[0] for c in results.values())
        rows.append((what, label, f"{ratio:.0f} times fewer", f"Over {goal}", ratio > goal))
    print()
    print_table(rows)


if __name__ == "__main__":
    main()
