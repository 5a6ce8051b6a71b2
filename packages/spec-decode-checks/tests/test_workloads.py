"""Faults that only a long, a mixed or a much repeated request shows."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from in_process import compared, kinds, launcher, row
from msgspec.structs import replace
from toy_engine import ToyEngine
from workload_engines import Roomy, SamplingDrafter

from spec_decode_checks import Completion, Request, UsageError, check
from spec_decode_checks._model.requests import fields_set
from spec_decode_checks._model.scenario import Finished
from spec_decode_checks._model.workload import Thresholds
from spec_decode_checks._oracles.invariants import Invariants
from spec_decode_checks._oracles.mismatches import Tolerances
from spec_decode_checks._oracles.noise import measure

PLAIN = Request(prompt=(), max_tokens=None)


def run(only, config=(), cls=Roomy, model="toy", context=512, thresholds=None, **workload):
    configs = None, {"length": 3, **dict(config)}
    sides = (launcher(cls, config, model, context=context) for config in configs)
    return compared(*sides, only, thresholds, **{"quick": True} | workload)


def failed(report):
    return [row.name for row in report.checks if row.status == "failed"]


def without(name, when):
    def misread(request):
        return replace(request, **{name: getattr(PLAIN, name)}) if when(request) else request

    return {"misread": misread}


def test_a_long_context_is_lossless_to_its_end():
    report = run(["long-outputs", "long-prompts", "max-model-len"], context=32768)
    assert {row.status for row in report.checks} == {"passed"}
    assert (report.bounds.longest_prompt, report.bounds.longest_output) == (32766, 320)


@pytest.mark.parametrize(("quick", "start"), [(True, 300), (False, 1050)])
def test_a_fault_late_in_an_output(quick, start):
    config = {"spoil": lambda request, position: position > start}
    assert failed(run(["long-outputs"], config, context=2048, quick=quick)) == ["long-outputs"]


@pytest.mark.parametrize("mark", [64, 1024, 16384])
def test_a_fault_at_one_power_of_two(mark):
    config = {"spoil": lambda r, position: position and len(r.prompt) + position == mark}
    assert failed(run(["long-prompts"], config, context=32768)) == ["long-prompts"]


def test_a_fault_at_the_end_of_a_long_context():
    report = run(["max-model-len"], {"ends_early": True}, context=32768)
    assert kinds(report) == {"wrong ending"}


def test_a_cap_holds_for_every_request_and_stands_in_the_verdict():
    lengths = []

    def note(request):
        lengths.append(len(request.prompt) + request.max_tokens)
        return request

    report = run(None, {"misread": note}, max_length=100, sampled_tokens=500)
    assert 90 < max(lengths) <= 100
    assert "not tested: sequences of over 100 tokens (--max-length)" in report.reason
    assert row(report, "max-model-len").detail == "raise --max-length to 512"
    assert row(report, "long-outputs").status == "uncovered"


def test_the_replay_keeps_the_cap(cli, toy_arguments):
    small = ["--quick", "--only", "greedy", "--max-length", "70", "--json", "r.json"]
    assert cli("run", *toy_arguments("near-miss"), *small)[0] == 1
    replay = json.loads(Path("r.json").read_text())["findings"][0]["replay"]
    assert shlex.split(replay)[-2:] == ["--max-length", "70"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_length": 10}, "--max-length is 10: the checks need 64"),
        ({"max_length": 64, "prompts": ["a" * 60]}, "--max-length 64 leaves room for 48"),
        ({"lora": "adapter"}, "only vLLM takes --lora"),
        ({"lora": "nowhere", "engine": "vllm"}, "cannot read nowhere/adapter_config.json"),
    ],
)
def test_a_bad_cap_or_adapter(options, message):
    with pytest.raises(UsageError, match=message):
        check("toy", {"length": 3}, **{"engine": ToyEngine} | options)


@pytest.mark.parametrize(
    "when",
    [
        lambda r: r.temperature and r.logprobs,
        lambda r: r.temperature and not r.logprobs,
        lambda r: not r.temperature and not r.logprobs,
    ],
    ids=["sampled", "sampled without logprobs", "greedy without logprobs"],
)
@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("penalties", "repetition_penalty"),
        ("logit-bias", "logit_bias"),
        ("bad-words", "bad_words"),
        ("min-tokens", "min_tokens"),
    ],
)
def test_a_parameter_that_is_lost_on_one_path(name, field, when):
    assert failed(run([name], without(field, when))) == [name]


def test_a_penalty_that_is_lost_only_where_chance_decides():
    config = without("frequency_penalty", lambda r: r.temperature > 0.1 and r.top_k != 1)
    assert run(["penalties", "parameter-pairs"], config).verdict == "broken"


@pytest.mark.parametrize(
    ("lost", "beside"),
    [
        ("presence_penalty", "seed"),
        ("logit_bias", "stop"),
        ("min_tokens", "top_p"),
        ("top_k", "allowed_token_ids"),
    ],
)
def test_a_parameter_that_is_lost_beside_another(lost, beside):
    config = without(lost, lambda request: beside in fields_set(request))
    assert failed(run(["parameter-pairs"], config, quick=False)) == ["parameter-pairs"]


def test_a_pair_counts_only_where_a_draft_was_accepted_under_it():
    class NoDraftsUnderABias(ToyEngine):
        def _complete(self, request, batch):
            self.fault = "never-drafts" if request.logit_bias else None
            return super()._complete(request, batch)

    def detail(engine):
        sides = launcher(ToyEngine), launcher(engine, {"length": 3})
        return row(compared(*sides, ["parameter-pairs"]), "parameter-pairs").detail

    whole = detail(ToyEngine)
    assert whole.startswith("136 of 136 pairs of 17 parameters met in a verified draft")
    assert "none aimed at a draft that leaves no token" in whole, "the toy takes no regex"
    assert int(detail(NoDraftsUnderABias).split()[0]) <= 136 - 16


def test_a_stop_that_is_lost_just_before_the_limit():
    config = without("stop_token_ids", lambda request: request.max_tokens < 5)
    assert failed(run(["stop-tokens", "two-boundaries"], config)) == ["two-boundaries"]


def test_a_fault_is_reported_for_its_parameters_own_check_alone():
    report = run(["bad-words", "parameter-pairs"], without("bad_words", bool))
    assert [finding.check for finding in report.findings] == ["bad-words"]
    assert row(report, "parameter-pairs").detail.endswith("meet the fault of bad-words")


def test_min_p():
    assert row(run(["min-p"]), "min-p").status == "passed"
    assert kinds(run(["min-p"], {"min_p": "skipped"})) == {"forbidden token"}


def test_an_engine_that_means_something_else_by_min_p_is_not_blamed():
    report = run(["greedy", "min-p"], model="toy-min-p-first")
    assert (report.verdict, row(report, "min-p").status) == ("lossless", "unsupported")


def test_wrong_prompt_logprobs():
    class Misscoring(Roomy):
        def score(self, pairs, top):
            if self.length:
                pairs = [((5, 5), tokens) for _, tokens in pairs]
            return super().score(pairs, top)

    assert kinds(run(["prompt-logprobs"], cls=Misscoring)) == {"wrong prompt logprobs"}


class Dying(Roomy):
    is_dead = False

    def _draft(self, text):
        self.is_dead |= len(text) > 400
        return self.config.get("dead", []) if self.is_dead else super()._draft(text)


@pytest.mark.parametrize("dead", [[], [32, 32, 32]], ids=["no drafts", "useless drafts"])
def test_a_drafter_that_dies_half_way(dead):
    checks = ["greedy", "long-prompts"]
    report = run(checks, {"dead": dead}, Dying, thresholds=Thresholds(min_acceptance=0.2))
    assert failed(report) == ["acceptance"]
    assert "after long-prompts" in report.findings[0].message
    assert "--only greedy,long-prompts" in report.findings[0].replay
    assert run(checks, {"dead": dead}, Dying).verdict == "inconclusive"


@pytest.mark.parametrize("fault", [None, "shared-noise", "raw-draft-chances"])
def test_a_drafter_that_samples_within_the_default_budget(fault):
    report = run(["sampling"], {"fault": fault}, SamplingDrafter, quick=False)
    assert kinds(report) == ({"wrong distribution"} if fault else set())


def test_garbage_in_one_draw_of_300_where_nothing_forbids_it():
    class Stray(Roomy):
        def _choose(self, request, logits, proposed, draw):
            is_open = request.temperature and not request.top_k and request.top_p == 1
            if self.length and is_open and self.random.random() < 1 / 300:
                return int(np.argsort(logits)[self.random.randrange(8)])
            return super()._choose(request, logits, proposed, draw)

    assert kinds(run(["sampling"], cls=Stray, quick=False)) == {"wrong distribution"}


def test_a_stop_string_may_come_before_min_tokens():
    request = Request(prompt=(1,), max_tokens=9, min_tokens=4, stop=("b",))
    finished = Finished(0, Completion(tokens=(1, 2), text="ab", finish_reason="stop"))
    invariants = Invariants(Tolerances(measure([]), {}), context=99, listed_logprobs=0)
    assert not list(invariants.breaches(request, finished, ()))
    assert list(invariants.breaches(replace(request, stop=()), finished, ()))
