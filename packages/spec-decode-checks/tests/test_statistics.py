"""The false-alarm bound rests on one fact, which is checked here exactly."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spec_decode_checks import Request, Scores
from spec_decode_checks._oracles import choices, repeats
from spec_decode_checks._oracles.acceptance import acceptance
from spec_decode_checks._oracles.alternatives import close_request, settle
from spec_decode_checks._oracles.draws import draws_of
from spec_decode_checks._oracles.lookup import Proposal

VOCABULARY = 30


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits)


def sampler_distribution(logits, request, keeps_ties):
    logits = logits + [(request.logit_bias or {}).get(token, 0) for token in range(VOCABULARY)]
    if request.allowed_token_ids:
        logits[~np.isin(range(VOCABULARY), request.allowed_token_ids)] = -np.inf
    logits[np.exp((logits - logits.max()) / request.temperature) < request.min_p] = -np.inf
    order = np.lexsort((-np.arange(VOCABULARY), -logits))
    kept = np.ones(VOCABULARY, bool)
    if request.top_k:
        kept = logits >= logits[order[request.top_k - 1]]
        kept[order[request.top_k :]] &= keeps_ties
    p = np.exp(log_softmax(np.where(kept, logits / request.temperature, -np.inf)))
    if request.top_p < 1:
        p[order[np.cumsum(p[order]) - p[order] >= request.top_p]] = 0
    return p / p.sum()


@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 10_000),
    spread=st.sampled_from([0.3, 1.5, 5, 9]),
    grid=st.sampled_from([1e-9, 0.125, 1]),
    noise=st.sampled_from([0, 0.01, 0.2]),
    temperature=st.sampled_from([0.6, 1.0, 1.3]),
    top_k=st.sampled_from([0, 1, 5, 19]),
    top_p=st.sampled_from([1.0, 0.9, 0.5]),
    keeps_ties=st.booleans(),
    min_p=st.sampled_from([0, 0, 0.2]),
    shaping=st.sampled_from(["", "", "bias", "allowed", "bias allowed"]),
    vocabulary=st.sampled_from([VOCABULARY, None]),
)
def test_no_bet_wins_on_average_against_a_correct_sampler(
    seed, spread, grid, noise, temperature, top_k, top_p, keeps_ties, min_p, shaping, vocabulary
):
    random = np.random.default_rng(seed)
    true = log_softmax(np.round(random.normal(0, spread, VOCABULARY) / grid) * grid)
    known = log_softmax(true + noise * random.choice([-1, 1], VOCABULARY))
    some = random.permutation(VOCABULARY).tolist()
    request = Request(
        prompt=(0,),
        max_tokens=1,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        min_p=min_p,
        logit_bias={token: random.normal(0, 4) for token in some[:5]}
        if "bias" in shaping
        else None,
        allowed_token_ids=tuple(some[2:9]) if "allowed" in shaping else None,
    )
    p = sampler_distribution(true, request, keeps_ties)

    # One position for each token that could be drawn, listed first, as vLLM lists it.
    tokens = tuple(range(VOCABULARY))
    best = np.argsort(-known)[:20]
    rows = [{token: known[token]} | {t: known[t] for t in best} for token in tokens]
    scores = Scores.from_mappings(tokens, rows, 20)
    draws = draws_of(
        request, tokens, scores, error=float(np.abs(true - known).max()), vocabulary=vocabulary
    )
    first, latest = ([Proposal(int(t), 0, 1)] * VOCABULARY for t in random.choice(best[:6], 2))

    assert (p @ draws.deep <= draws.deep_chances[0] + 1e-9).all()
    gains = close_request(settle(draws, first, latest).gains)
    assert (p @ np.exp(gains)).max() <= 1 + 1e-6
    assert not draws.forbidden[p > 1e-16].any()


@pytest.mark.parametrize("limit", [{"top_k": 2}, {"top_p": 0.7}])
def test_a_token_just_outside_the_allowed_ones_is_forbidden(limit):
    row = dict(enumerate(np.log([0.5, 0.3, 0.15, 0.05])))
    request = Request(prompt=(0,), max_tokens=4, temperature=1.0, **limit)
    tokens = (0, 1, 2, 3)
    draws = draws_of(request, tokens, Scores.from_mappings(tokens, [row] * 4, 20), error=0)
    assert draws.forbidden.tolist() == [False, False, True, True]
    assert draws.probabilities[0, :3] == pytest.approx([0.625, 0.375, 0])


def test_a_masked_token_stays_listed_beside_a_position_that_lists_more():
    masked = {7: 0.0, 1: -np.inf, 2: -np.inf}
    drawn_from_the_tail = {9: -5.0, 1: -0.5, 2: -1.5, 3: -2.0}
    scores = Scores.from_mappings((7, 9), [masked, drawn_from_the_tail], 3)
    assert scores.ids.tolist() == [[7, 1, 2], [1, 2, 3]]


CHANCES = np.array([0.55, 0.3, 0.1, 0.05])
ROW = dict(enumerate(np.log(CHANCES)))


def scored(tokens):
    return Scores.from_mappings(tokens, [ROW] * len(tokens), 20)


def test_a_penalty_counts_the_output_before_each_position():
    request = Request(prompt=(0,), max_tokens=3, temperature=1.0, frequency_penalty=np.log(2))
    draws = draws_of(request, (0, 0, 1), scored((0, 0, 1)), error=0)
    odds = [row[ids == 0][0] / row[ids == 1][0] for ids, row in zip(*draws[:2], strict=True)]
    assert odds == pytest.approx([0.55 / 0.3, 0.55 / 0.6, 0.55 / 1.2])


def evidence_at_one_context(tokens):
    request, seen = Request(prompt=(0,), max_tokens=1, temperature=1.0), repeats.Repeats()
    for token in tokens:
        seen.add(request, (token,), scored((token,)))
    return repeats.log_e_value(seen.contexts())


def test_many_draws_at_one_context_win_nothing_on_average_and_show_any_direction():
    outputs = list(itertools.product(range(4), repeat=4))
    mean = sum(CHANCES[[*o]].prod() * np.exp(evidence_at_one_context(o)) for o in outputs)
    assert mean == pytest.approx(1, abs=1e-4)
    moved = np.random.default_rng(0).choice(4, 1500, p=[0.55, 0.24, 0.16, 0.05]).tolist()
    assert evidence_at_one_context(moved) > np.log(repeats.ALARM)


@pytest.mark.parametrize(("copied", "is_dependent"), [(0, False), (0.2, True)])
def test_a_choice_that_sometimes_follows_the_one_before(copied, is_dependent):
    request = Request(prompt=(0,), max_tokens=1000, temperature=1.0, n=2)
    random, test = np.random.default_rng(0), choices.Independence()
    first, fresh = random.choice(4, (2, 1000), p=CHANCES)
    second = np.where(random.random(1000) < copied, first, fresh)
    test.add(*(draws_of(request, t, scored(t), 0) for t in map(tuple, (second, first))), first)
    assert (test.symptom() is not None) == is_dependent


def test_acceptance_of_known_steps():
    result = acceptance([[(3, 3), (3, 1)], [(2, 0), (2, 2)], []])
    assert (result.rate.value, result.mean_length.value) == (0.6, 2.5)
    assert [estimate.value for estimate in result.by_position] == [0.75, 0.5, 0.25]
    assert acceptance([[], []]) is None


def test_acceptance_intervals_hold_although_requests_differ():
    random = np.random.default_rng(0)
    covered = 0
    for _ in range(200):
        chances = random.beta(2, 2, 20)
        rate = acceptance([[(1, int(x)) for x in random.random(30) < c] for c in chances]).rate
        covered += rate.low <= 0.5 <= rate.high
    assert 180 <= covered < 200
