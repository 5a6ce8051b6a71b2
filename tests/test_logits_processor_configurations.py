"""The other ways to give vLLM a logits processor, and the engines that leave one out."""

import pytest

from testbed.forcing import FORCE_TOKEN, FORCED, GROUP, LENGTH, PROMPT, TOKEN, engine, generate

pytestmark = pytest.mark.engine

NGRAM = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 3}


@pytest.mark.device_memory(gib=2)
@pytest.mark.slow
def test_by_class_and_by_dotted_name(tiny_model, device_lease):
    from testbed.force_token import ForceToken

    processors = [ForceToken, "testbed.force_token:ForceOtherToken"]

    with engine(tiny_model.target, device_lease, spawned=True, logits_processors=processors) as llm:
        by_class, by_name, untouched = generate(
            llm, {"force_token": TOKEN}, {"force_other_token": 5}, None
        )

    assert by_class == FORCED
    assert by_name == [5] * LENGTH
    assert len(set(untouched)) > 1


@pytest.mark.device_memory(gib=2)
def test_it_runs_with_speculation(tiny_model, device_lease, fake_entry_points):
    fake = fake_entry_points.add(GROUP, "force", FORCE_TOKEN)

    with engine(tiny_model.target, device_lease, spawned=False, speculative_config=NGRAM) as llm:
        asked, not_asked = generate(llm, {"force_token": TOKEN}, None)

    fake.assert_loaded()
    assert asked == FORCED != not_asked


@pytest.mark.device_memory(gib=2)
@pytest.mark.slow
def test_a_pooling_model_leaves_it_out(tiny_model, device_lease, fake_entry_points):
    def pooling_engine(**overrides):
        return engine(tiny_model.target, device_lease, spawned=False, runner="pooling", **overrides)

    fake_entry_points.add(GROUP, "force", "testbed.force_token:NeverBuilt")

    with pooling_engine() as llm:
        (output,) = llm.embed([PROMPT], use_tqdm=False)
        hidden_size = llm.llm_engine.model_config.get_hidden_size()

    assert len(output.outputs.embedding) == hidden_size
    with (
        pytest.raises(ValueError, match="Pooling models do not support custom logits processors"),
        pooling_engine(logits_processors=[FORCE_TOKEN]),
    ):
        pass
