"""An engine's graphs on the emulated GPU: sound ones change nothing, and unsound ones show."""

from unittest import mock

import pytest

from spec_decode_checks import assert_logprobs_match, check
from testbed.engine import GRAPHS, NGRAM, tiny_engine_kwargs
from testbed.forcing import engine
from testbed.greedy import PROMPTS
from testbed.twins import with_drafter
from testbed.vllm_source import with_a_slip

pytestmark = [pytest.mark.engine, pytest.mark.interpreted, pytest.mark.device_memory(gib=3)]


def against_eager(model, lease, folder, **options):
    return check(
        model,
        NGRAM,
        engine_kwargs=tiny_engine_kwargs(**lease.vllm_kwargs, **GRAPHS),
        reference_kwargs={"enforce_eager": True},
        only=["greedy", "logprobs"],
        quick=True,
        shrink_minutes=0,
        log=folder / "engines.log",
        **options,
    )


@pytest.mark.accelerator("rocm")
def test_a_buffer_that_is_not_persistent_is_found(tiny_model, device_lease, tmp_path):
    line = "        # Prepare positions and seq_lens.\n"
    fresh = "        self.input_buffers.positions = self.input_buffers.positions.clone()\n"
    slip = with_a_slip(tmp_path, "v1/worker/gpu/model_runner.py", line, fresh)
    options = {"candidate_env": slip, "reference_env": slip}
    assert against_eager(tiny_model.target, device_lease, tmp_path, **options).verdict == "broken"


@pytest.mark.slow
def test_stock_vllm_is_lossless_against_its_eager_self(tiny_model, device_lease, tmp_path):
    against_eager(tiny_model.target, device_lease, tmp_path).assert_lossless()


@pytest.mark.isolated
@pytest.mark.parametrize(
    "drafter",
    ["draft_model", *(pytest.param(n, marks=pytest.mark.slow) for n in ("eagle3", "dflash"))],
)
def test_the_graphs_of_model_and_drafter_give_the_eager_answers(device_lease, drafter):
    import torch
    from vllm import SamplingParams

    model, config = with_drafter("qwen3", drafter)
    params = SamplingParams(temperature=0, max_tokens=24, logprobs=5, ignore_eos=True)
    graph = torch.accelerator.Graph

    def run(**settings):
        settings |= {"speculative_config": dict(config), "disable_log_stats": False}
        with (
            engine(model, device_lease, spawned=False, **GRAPHS | settings) as llm,
            mock.patch.object(graph, "replay", autospec=True, side_effect=graph.replay) as replay,
        ):
            # Three requests, so that the batch is padded to four.
            outputs = llm.generate(PROMPTS, params)
            metrics = llm.get_metrics()
            runner = llm.collective_rpc(lambda worker: worker.model_runner)[0]
            managers = [x for x in vars(runner.speculator).values() if hasattr(x, "graphs")]
            of_the_drafter = {each for manager in managers for each in manager.graphs.values()}
            replayed = {call.args[0] for call in replay.call_args_list}
            accepted = sum(m.value for m in metrics if m.name.endswith("_accepted_tokens"))
            return outputs, accepted, (replayed & of_the_drafter, replayed - of_the_drafter)

    outputs, accepted, replayed = run()
    eager_outputs, eager_accepted, none = run(enforce_eager=True)
    assert all(replayed)
    assert not any(none)
    assert_logprobs_match(eager_outputs, outputs)
    assert accepted == eager_accepted > 10


@pytest.mark.slow
def test_a_model_that_waits_for_the_device_cannot_be_captured(tiny_model, device_lease, tmp_path):
    line = "        return F.embedding(input_, layer.weight)\n"
    waiting = f"        assert input_.min() >= 0\n{line}"
    slip = with_a_slip(tmp_path, "model_executor/layers/vocab_parallel_embedding.py", line, waiting)
    options = {"candidate_env": slip, "reference_env": slip}
    [finding] = against_eager(tiny_model.target, device_lease, tmp_path, **options).findings
    assert "operation not permitted when stream is capturing" in finding.message
