"""A real SGLang server on the loopback interface, in the environment of `nox -s sglang`."""

import sys
from contextlib import AbstractContextManager
from pathlib import Path

from testbed.server import running

NGRAM = ("--speculative-algorithm", "NGRAM", "--speculative-num-draft-tokens", "4")
_FLAGS = (
    *("--device", "cpu", "--dtype", "float32", "--max-total-tokens", "8192"),
    # Without AMX, --attention-backend falls back to one that cannot verify a draft.
    *("--prefill-attention-backend", "intel_amx", "--decode-attention-backend", "intel_amx"),
)


def serve(model: str, *flags: str) -> AbstractContextManager[str]:
    """Yield the URL. The n-gram drafter is built on first use, and needs a C++ compiler."""
    script = Path(__file__).with_name("sglang_stand_ins.py")
    launcher = ("env", "SGLANG_USE_CPU_ENGINE=1", sys.executable, "-P", script)
    return running([*launcher, "--model-path", model, *_FLAGS, *flags])
