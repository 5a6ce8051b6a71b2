"""The ways in which a script judges its engine. Each returns the exit code."""

import math
from typing import Any

from ..._engines.script_data import EARLIER, PARAMETERS, STEPS, generate, observe, tokenize


def play(engine: Any) -> list[list[Any]]:
    return [generate(engine, steps) for steps in [*EARLIER, STEPS]][-1]


def show(what: str, expected: object, got: object, is_wrong: bool) -> int:
    print(f"{what}\nexpected: {expected}\ngot:      {got}")
    return int(is_wrong)


def compare_answers(
    engine: Any,
    request: int,
    tries: int,
    what: str,
    where: list[Any],
    expected: Any,
    tolerance: float | None = None,
    after: tuple[int, ...] = (),
) -> int:
    seen, answered = [], 0
    for _ in range(tries):
        answers = play(engine)[request]
        answered += bool(answers)
        for answer in (each for each in answers if tuple(each.tokens[: len(after)]) == after):
            seen.append(got := observe(answer, *where))
            if got != expected if tolerance is None else not abs(got - expected) <= tolerance:
                return show(what, ascii(expected), ascii(got), True)
    assert answered > tries // 2, "the request was seldom answered"
    return show(what, ascii(expected), ascii(seen[-1]) if seen else "no answer began alike", False)


def count_draws(engine: Any, request: int, what: str, border: float, **tally: Any) -> int:
    drawn, size, prefix = [], tally["batch"], tally["prefix"]
    for batch in range(tally["batches"]):
        steps = size * STEPS
        if (PARAMETERS | STEPS[request]).get("seed") is not None:
            own = [STEPS[request] | {"seed": size * batch + copy} for copy in range(size)]
            steps[request :: len(STEPS)] = own
        for [answer] in filter(None, generate(engine, steps)[request :: len(STEPS)]):
            if tuple(answer.tokens[: len(prefix)]) == prefix:
                drawn += answer.tokens[len(prefix) : len(prefix) + 1]
    # The model's logprobs give the exact chances among these.
    drawn = [token for token in drawn if token in tally["among"] or not tally["among"]]
    got = sum((token in tally["tokens"]) != tally["is_negated"] for token in drawn)
    chance, draws = tally["chance"], len(drawn)
    print(f"After {list(prefix)}, {what} in {draws:,} draws")
    for name, share in (("expected:", chance), ("got:     ", got / draws)):
        bar = "#" * round(min(60, 30 * share / max(chance, border)))
        print(name, f"{share * draws:6,.0f} times {share:7.1%}", bar)
    print(f"Chance alone moves the count by about {math.sqrt(draws * chance * (1 - chance)):.0f}.")
    return int((got > border * draws) == (border > chance))


def count_equal_choices(engine: Any, requests: int, border: float) -> int:
    pairs = []
    for number in range(requests):
        seed = {} if PARAMETERS.get("seed") is None else {"seed": 1000 * number}
        pairs.append([answer.tokens for answer in generate(engine, [STEPS[0] | seed])[0]])
    got = sum(one == other for one, other in pairs)
    usual = sum(pair[0] == pairs[number - 1][1] for number, pair in enumerate(pairs))
    what = f"Of {requests} requests, those whose two choices are equal"
    is_wrong = got > border * requests and got > 1.3 * usual
    return show(what, f"{usual} (as for the choices of two requests)", got, is_wrong)


def compare_repeats(engine: Any, request: int) -> int:
    first, *later = ([answer.tokens for answer in play(engine)[request]] for _ in range(6))
    other = next((tokens for tokens in later if tokens != first), first)
    return show("The tokens of a seeded request that is sent again", first, other, other != first)


def compare_leads(engine: Any, tolerance: float, leads: list[list[Any]]) -> int:
    """For each request and position: the greedy token, another, and the reference's lead."""
    pairs = []
    for [answer], own in zip(generate(engine, STEPS), leads, strict=False):
        rows = zip(answer.tokens, answer.logprobs, own, strict=False)
        for emitted, row, (token, other, lead) in rows:
            if emitted != token:
                break
            pairs += [(lead, row[token] - row[other])] if other in row else []
    expected, got = (sum(column) / len(pairs) for column in zip(*pairs, strict=True))
    what = f"The greedy token's lead over another, as the mean of {len(pairs)} positions"
    return show(what, f"{expected:.3f}", f"{got:.3f}", abs(got - expected) > tolerance)


def count_drafts(engine: Any) -> list[float]:
    drafts = [step for [answer] in generate(engine, STEPS) for step in answer.drafts]
    return [sum(step[column] for step in drafts) for column in (0, 1)]


def measure_acceptance(engine: Any, floor: float) -> int:
    for steps in EARLIER:
        generate(engine, steps)
    drafted, accepted = count_drafts(engine)
    share, what = accepted / max(drafted, 1), "The share of drafted tokens that is accepted"
    return show(what, f"{floor} or more", f"{share:.2f}, of {drafted:.0f} drafted", share < floor)


def compare_tokenizers(engine: Any, prompts: dict[str, list[int]]) -> int:
    for text, expected in prompts.items():
        if (got := tokenize(engine, text)) != expected:
            break
    return show(f"The tokens of {text!a}", expected, got, got != expected)


def compare_budgets(llm: Any) -> int:
    sent = llm.llm_engine.vllm_config.scheduler_config.max_num_batched_tokens
    held = llm.collective_rpc(lambda worker: worker.model_runner.max_num_tokens)[0]
    expected = f"{sent} or more, as the scheduler may send"
    return show("The tokens that the model runner holds", expected, held, held < sent)
