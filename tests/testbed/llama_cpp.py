"""A real `llama-server` with the tiny model."""

import os
from contextlib import AbstractContextManager

from testbed.gguf_files import gguf_of
from testbed.server import running
from testbed.tiny_model import tiny_model

NGRAM = (
    *("--spec-type", "ngram-simple"),
    *("--spec-ngram-simple-size-n", "2", "--spec-ngram-simple-size-m", "3"),
)
# In float32 throughout, which flash attention is not.
_EXACT = ("-ctk", "f32", "-ctv", "f32", "-fa", "off")


def with_a_draft_model() -> tuple[str, ...]:
    draft = ("--spec-type", "draft-simple", "-md", gguf_of(tiny_model().draft))
    return *draft, "--spec-draft-n-max", "3", "--spec-draft-p-min", "0"


def llama_server(*flags: str, exact: bool = True) -> AbstractContextManager[str]:
    if not (program := os.environ.get("LLAMA_SERVER")):
        raise RuntimeError("LLAMA_SERVER is not set: run `nox -s llama-cpp`, which installs it")
    sizes = ("-t", "1", "-np", "4", "-c", "2048", "--cache-ram", "0")
    model = ("-m", gguf_of(tiny_model().target))
    return running([program, *model, *sizes, *(_EXACT if exact else ()), *flags])
