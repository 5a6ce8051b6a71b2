"""What real vLLM is to blame for, and what it merely declines."""

import json
import shutil
from pathlib import Path

import pytest

from spec_decode_checks import UsageError, check
from spec_decode_checks._engines.offline.vllm.defaults import with_defaults
from testbed.engine import NGRAM, tiny_engine_kwargs
from testbed.random_models import random_model

pytestmark = [pytest.mark.engine, pytest.mark.device_memory(gib=2)]

FAILS_TO_START = """
from vllm.platforms import current_platform

if current_platform.is_xpu():
    from vllm.v1.worker.xpu_worker import XPUWorker as Worker
else:
    from vllm.v1.worker.gpu_worker import Worker

class Failing(Worker):
    def load_model(self, *args, **kwargs):
        first, second = [1, 2, 3]
"""


@pytest.fixture
def run(tiny_model, device_lease, tmp_path):
    def quickly(only, model=tiny_model.target, config=NGRAM, **options):
        kwargs = tiny_engine_kwargs(**device_lease.vllm_kwargs)
        options |= {"quick": True, "shrink_minutes": 0, "log": tmp_path / "engines.log"}
        return check(model, config, engine_kwargs=kwargs, only=only, **options)

    return quickly


def test_random_weights_without_a_chat_template(run, tiny_model, tmp_path):
    """Their output, from which prompts are cut, is full of half characters."""
    model = random_model(tmp_path, tiny_model.target, "llama")
    Path(model, "chat_template.jinja").unlink()
    report = run(["penalties", "json-schema", "tool-calls"], model)
    assert (report.findings, "the reference has it too" in str(report)) == ([], False)
    assert "give the model a chat template" in report.checks[3].detail


@pytest.mark.slow
def test_a_value_error_of_the_candidates_own_code_is_a_crash(run, tmp_path):
    (tmp_path / "branch.py").write_text(FAILS_TO_START)
    own = {"candidate_kwargs": {"worker_cls": "branch.Failing"}}
    [finding] = run(["greedy"], candidate_env={"PYTHONPATH": str(tmp_path)}, **own).findings
    assert finding.id == "crash-valueerror-load-model"


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"config": {"method": "none-such"}}, {"candidate_kwargs": {"none_such": 1}}]
)
def test_arguments_that_only_the_candidate_has_may_be_refused(run, options):
    with pytest.raises(UsageError, match="vLLM refused its arguments"):
        run(["greedy"], **options)


@pytest.mark.slow
def test_an_adapter_leaves_room_for_the_draft_that_a_checkpoint_brings(tiny_model, tmp_path):
    config = Path(shutil.copytree(tiny_model.draft, tmp_path / "draft"), "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"n_predict": 15}))
    speculation = {"method": "draft_model", "model": str(config.parent)}
    kwargs = with_defaults(tiny_model.target, speculation, {"enable_lora": True})
    assert kwargs["max_num_seqs"] * 16 == kwargs["max_num_batched_tokens"]
