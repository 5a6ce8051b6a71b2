"""A cached reference is used only for the very question that it answered."""

import os

import pytest
from in_process import launcher, rewriting
from msgspec.structs import replace
from toy_engine import ToyEngine

from spec_decode_checks._model.prompts import Prompts
from spec_decode_checks._model.recording import ReferenceRecording
from spec_decode_checks._reference import record_reference
from spec_decode_checks._run import make_workload
from spec_decode_checks._runner.candidate import record_candidate
from spec_decode_checks._sources.cache import cached


@pytest.fixture
def is_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    (model := tmp_path / "toy").mkdir()
    (model / "weights").write_text("1")

    def ask(source="base", engine=ToyEngine, seed=0, config=None):
        workload = make_workload(only=["greedy"], quick=True, seed=seed)
        candidate = record_candidate(launcher(engine), workload, Prompts(), unseen)
        reference = launcher(ToyEngine, config)
        recording, was_there = cached(
            ReferenceRecording,
            source,
            reference,
            candidate,
            lambda: record_reference(reference, candidate, unseen),
        )
        assert recording.run_id == candidate.run_id
        return was_there

    assert (ask(), ask()) == (False, True)
    return ask


def unseen(step, share):
    pass


@pytest.mark.parametrize(
    "other",
    [
        {"source": "another base"},
        {"seed": 1},
        {"config": {"length": 2}},
        {"engine": rewriting(lambda _, answer: replace(answer, text=answer.text + " "))},
    ],
    ids=["source", "workload", "settings", "answers"],
)
def test_another_question_is_asked_anew(is_cached, other):
    assert not is_cached(**other)


def test_weights_that_were_written_again_are_asked_anew(is_cached, tmp_path):
    os.utime(tmp_path / "toy" / "weights", (1, 1))
    assert not is_cached()


@pytest.mark.parametrize("damage", [lambda old: old[:-9], lambda old: old[:99] + old[:98:-1]])
def test_a_damaged_recording_is_replaced(is_cached, tmp_path, damage):
    [file] = tmp_path.rglob("*.recording")
    file.write_bytes(damage(file.read_bytes()))
    assert (is_cached(), is_cached()) == (False, True)
