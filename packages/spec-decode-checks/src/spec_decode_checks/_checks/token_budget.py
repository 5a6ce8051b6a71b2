"""The largest step: the runner's profile run, and a batch with more tokens than one step holds."""

from collections.abc import Iterator, Sequence

from .._model.kinds import Kind
from .._model.recording import ScenarioRun
from .._model.scenario import Crashed, ProfileRun, ReadBudget, Submit, TokenBudget
from .._oracles.lookup import draft_length
from .._oracles.mismatches import Mismatch
from ._check import Check, Covered, Observed, Plan
from ._factory import RequestFactory

_MOST_SEQUENCES = 256
# The scheduler leaves a step's last few tokens unused when no whole draft fits.
_FULL = 0.8


class FullStep(Check):
    name = "token-budget"
    needs = frozenset({"token-budget"})

    def plan(self, factory: RequestFactory) -> Plan[None]:
        trace = yield (ReadBudget(),)
        for budget in trace:
            if isinstance(budget, TokenBudget):
                yield (ProfileRun(),)
                if (yield from self.ask(_full_batch(factory, budget))):
                    yield (ReadBudget(),)

    def judge(self, scenario_runs: Sequence[ScenarioRun]) -> Iterator[tuple[ScenarioRun, Mismatch]]:
        budget = _budget(scenario_runs)
        if budget is not None and budget.runner_tokens < budget.scheduler_tokens:
            message = (
                f"the scheduler may send {budget.scheduler_tokens} tokens a step "
                f"(max_num_batched_tokens), but the runner holds {budget.runner_tokens} "
                "(max_num_tokens)"
            )
            yield scenario_runs[0], Mismatch(Kind.RUNNER_TOO_SMALL, None, message)

    def explain(
        self, crash: Crashed, scenario_run: ScenarioRun, scenario_runs: Sequence[ScenarioRun]
    ) -> str:
        if scenario_run.scenario != (ProfileRun(),) or (budget := _budget(scenario_runs)) is None:
            return crash.summary
        return (
            f"the profile run failed at the runner's max_num_tokens of {budget.runner_tokens}, "
            f"with the scheduler's max_num_batched_tokens at {budget.scheduler_tokens}: "
            f"{crash.summary}"
        )

    def coverage(self, observed: Observed) -> Covered:
        if (budget := _budget(observed.scenario_runs)) is None:
            return super().coverage(observed)
        sizes = f"scheduler {budget.scheduler_tokens}, runner {budget.runner_tokens}"
        if not observed.offsets:
            return Covered("passed", f"{sizes}; {len(observed.judged)} requests at once")
        detail = f"{sizes}; verification filled a step to {budget.peak_verified}"
        if budget.peak_verified >= _FULL * budget.scheduler_tokens:
            return Covered("passed", detail)
        remedy = "lower max_num_batched_tokens or raise max_num_seqs to fill a step"
        return Covered("uncovered", f"{detail}: {remedy}")


def _budget(scenario_runs: Sequence[ScenarioRun]) -> TokenBudget | None:
    events = (event for scenario_run in reversed(scenario_runs) for event in scenario_run.trace)
    return next((event for event in events if isinstance(event, TokenBudget)), None)


def _full_batch(factory: RequestFactory, budget: TokenBudget) -> list[Submit]:
    """More requests with drafts than one step's token budget has room to verify."""
    block = draft_length(factory.info) + 1 if factory.capabilities.speculates else 1
    count = min(budget.max_sequences, 2 * budget.scheduler_tokens // block, _MOST_SEQUENCES)
    # Short and repetitive: the last prefill must be over while the first request still drafts.
    phrases = [w.prompt[-2:] + w.expected[: w.block + 1] for w in factory.accepted_blocks[:4]]
    prompts = [2 * phrase + phrase[:2] for phrase in phrases or [factory.filler(6)]]
    length = (10 if factory.workload.quick else 16) * block
    return [
        Submit(factory.request(prompts[n % len(prompts)], length, logprobs=5))
        for n in range(max(count, 1))
    ]


CHECKS = (FullStep(),)
