"""What would make a changed line run, as far as its file, its scope and its conditions tell."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from .._engines.emulation import HIDDEN_LIBRARIES
from .._model.side import Setup, Side

ENGINE_ARGUMENTS = "vllm/engine/arg_utils.py"
_SWITCH = re.compile(r"^    ((?:enable|use)_([a-z\d]+_[a-z\d]+)\w*): bool =", re.MULTILINE)
_DRAFT = """a drafter: --speculative-config '{{"method": "{}", "num_speculative_tokens": 3{}}}'"""
_WITHOUT_A_METHOD = ("dflash2", "dspine", "xpress")  # vLLM knows them by their checkpoints
_TWIN = "a model family: `interpreted-vllm tiny {}`"
_GPU = "another GPU: `interpreted-vllm run --gpu {}`"
_SETTING = "a setting: --engine-kwargs '{}'"
_SHARDED_SAMPLING = '{"tensor_parallel_size": 2, "enable_batch_sharded_sampling": true}'


def _own_drafter(method: str) -> str:
    config = _DRAFT.format(method, f', "model": "TWIN/{method}"')
    if method in _WITHOUT_A_METHOD:
        config = config.replace(f'"method": "{method}", ', "")
    return f"{config}, with TWIN from `interpreted-vllm tiny --drafter {method}`"


# The first that matches wins.
_HINTS = {
    HIDDEN_LIBRARIES: "a real GPU with that library",
    r"entrypoints/|tool_parsers/|async_llm": "a server: give two as --candidate-url and the like",
    r"xpu": _GPU.format("b60"),
    r"gfx950|mi35\d": _GPU.format("mi355x"),
    r"rocm|\bamd\b|gfx9|is_hip": _GPU.format("mi300x"),
    r"is_cuda\b|platforms/cuda|nvidia|flash_attn\.py|sm90": _GPU.format("h100"),
    r"sampling_mask|routed_experts|aux_output": "a test of your own: no check reads that output",
    r"connector|remote_kv|kv_transfer|invalid_blocks": "a setting: `kv_transfer_config`",
    r"pool(er|ing)": "a pooling model, which only a test of your own can judge",
    r"eagle": _own_drafter("eagle3"),
    **{name: _own_drafter(name) for name in _WITHOUT_A_METHOD},
    r"dflash": _own_drafter("dflash"),
    r"dspark": _own_drafter("dspark"),
    r"mtp": _DRAFT.format("mtp", "") + ", with `interpreted-vllm tiny qwen3_next`",
    r"draft_model|autoregressive": _own_drafter("draft_model"),
    r"model_executor/models/(\w+)\.py|vllm/models/(\w+)/": _TWIN.format("{0}"),
    r"spec(ulat|_decode|_token)|draft|rejection|ngram": _DRAFT.format("ngram", ""),
    r"draft|speculator|lookahead": _own_drafter("draft_model"),
    r"lora": "an adapter: --lora TWIN/lora, with TWIN from `interpreted-vllm tiny --lora`",
    r"gdn|delta|linear_att|/fla/": _TWIN.format("qwen3_next"),
    r"mamba|hybrid|recurrent": _TWIN.format("granitemoehybrid"),
    r"mla": _TWIN.format("deepseek_v3"),
    r"moe|expert": _TWIN.format("qwen3_moe"),
    r"sliding|swa|sinks": _TWIN.format("gpt_oss"),
    r"alibi": _TWIN.format("bloom"),
    r"multimodal|mm_|encoder|mrope": "a model that reads images",
    r"kv_cache_dtype|fp8|quant": _SETTING.format('{"kv_cache_dtype": "fp8"}') + ", or an FP8 model",
    r"pipeline|pp_|_pp\b": _SETTING.format('{"pipeline_parallel_size": 2}') + ", with two GPUs",
    r"batch_shard": _SETTING.format(_SHARDED_SAMPLING) + ", with two GPUs",
    r"sample/watermark|watermark(er|ing)": "a setting: `watermark_config` in --engine-kwargs",
    r"tp_|distributed/": _SETTING.format('{"tensor_parallel_size": 2}') + ", with two GPUs",
    r"triton_attn|unified_attention": _SETTING.format('{"attention_backend": "TRITON_ATTN"}'),
    r"thinking|reasoning": _SETTING.format('{"reasoning_parser": "qwen3"}'),
    r"priority": _SETTING.format('{"scheduling_policy": "priority"}'),
    r"gpu_model_runner\.py|v1/sample/": "a setting: VLLM_USE_V2_MODEL_RUNNER=0",
}
_LAST_HINTS = {
    r"envs\.(vllm_\w+)": "a setting: the variable {1}",
    r"_config\.(\w+)": "a setting: `{0}` in --engine-kwargs",
}
_ELSE = "other requests or settings, as `explore` draws them, or a test of your own"


def hints_met(setup: Setup, side: Side) -> list[str]:
    """Words of the hints that would tell this run nothing new."""
    config = side.speculative_config
    words = [f"--gpu {setup.emulation.gpu}"] if setup.emulation else []
    words += [f'"method": "{name}"' for name in ("ngram", config.get("method"))] if config else []
    words += [f'"TWIN/{Path(config["model"]).name}"'] if config and config.get("model") else []
    words += ["--lora"] if side.kwargs.get("enable_lora") else []
    return words + [json.dumps(dict([each]), default=str)[1:] for each in side.kwargs.items()]


class Hints:
    def __init__(self, had: Sequence[str], engine_arguments: bytes) -> None:
        """`had` is from `hints_met`. vLLM's own list of switches knows those of any release."""
        found = _SWITCH.findall(engine_arguments.decode(errors="replace"))
        switches = {
            rf"(?<![a-z]){stem}": _SETTING.format(json.dumps({name: True}))
            for name, stem in reversed(found)
        }
        self._had, self._hints = had, _HINTS | switches | _LAST_HINTS

    def what_would_reach(self, clues: Iterable[str]) -> str:
        """`clues` come with the most telling first."""
        for clue in clues:
            for pattern, hint in self._hints.items():
                if found := re.search(pattern, clue.lower()):
                    name = next(filter(None, found.groups()), "")
                    text = hint.replace("{0}", name).replace("{1}", name.upper())
                    if not any(word in text for word in self._had):
                        return text
        return _ELSE
