"""The logits processor that vLLM finds through the entry point in pyproject.toml."""

from importlib.util import find_spec
from typing import Any

from vllm import SamplingParams

from vllm_blocklist import requested_tokens, v2

_BASES: list[type] = [v2.Blocklist]
if find_spec("vllm.v1.sample.logits_processor"):  # before vLLM 0.35.0
    from vllm_blocklist import v1

    _BASES.append(v1.Blocklist)


class Blocklist(*_BASES):
    """Each runner wants a subclass of its own interface, and builds it with its own arguments."""

    def __new__(cls, vllm_config: Any, *runner_state: Any) -> Any:
        for_v2 = len(runner_state) == 1
        return (v2 if for_v2 else v1).Blocklist(vllm_config, *runner_state)

    @classmethod
    def validate_params(cls, params: SamplingParams) -> None:
        requested_tokens(params.extra_args)
