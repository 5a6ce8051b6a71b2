"""Kernels sweep the vocabulary in blocks of up to 8,192 tokens. For a toy model most is padding.

A block that holds the whole vocabulary is cut down to it. The grid stays as it is.
"""

import functools
from typing import Any

import triton
from triton.runtime.jit import JITFunction

# The arguments that are a number of tokens of the vocabulary, and nothing else.
_BLOCKS = {
    "_topk_topp_kernel": ("BLOCK_SIZE", "BLOCK_SIZE_TRUNC"),
    "_compute_local_logits_stats_kernel": ("BLOCK_SIZE",),
    "_compute_local_residual_mass_kernel": ("BLOCK_SIZE",),
    "_penalties_kernel": ("BLOCK_SIZE",),
    "_ranks_kernel": ("BLOCK_SIZE",),
    "_temperature_kernel": ("BLOCK_SIZE",),
}
_NARROWEST = 32  # one word of a bit mask


@functools.cache
def install() -> None:
    launch = JITFunction.run

    def run(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        if kernel.__name__ in _BLOCKS and kernel.fn.__module__.startswith("vllm."):
            given = dict(zip(kernel.arg_names, args, strict=False)) | kwargs
            if vocabulary := given.get("vocab_size") or given.get("VOCAB_SIZE"):
                enough = max(triton.next_power_of_2(vocabulary), _NARROWEST)
                for name in kwargs.keys() & _BLOCKS[kernel.__name__]:
                    kwargs[name] = min(kwargs[name], enough)
        return launch(kernel, *args, **kwargs)

    JITFunction.run = run
