"""Each field of the installed vLLM's requests and outputs is judged, or excused with a reason."""

import dataclasses
import inspect
import re
from pathlib import Path

import pytest

import spec_decode_checks
from spec_decode_checks._engines.offline.vllm.inputs import prepare
from spec_decode_checks._engines.offline.vllm.internals import remember_token_texts
from spec_decode_checks._engines.offline.vllm.params import script_fields
from spec_decode_checks._engines.offline.vllm.settings import SETTINGS
from spec_decode_checks._model.parameters import Boundary
from spec_decode_checks._model.requests import PARAMETERS, Request, aimed_at, scored_from
from spec_decode_checks._model.settings import SPECULATIVE
from testbed.tiny_model import tiny_model

pytestmark = pytest.mark.engine

INTERNAL = "vLLM sets it itself"
NOTATION = "another notation for the token mask that a regex and a JSON schema give"
WHITE_SPACE = "an option of the JSON schema's translation, which does not depend on the steps"
TRANSFER = "needs a connector, which no check sets up"
EXCUSED_IN_A_REQUEST = {
    "watermarking": "a watermark changes the distribution on purpose",
    "detokenize": "off only when the reference rescores, and then there is no text to judge",
    "spaces_between_special_tokens": "acts only on special tokens that are kept side by side",
    "skip_clone": INTERNAL,
    "output_text_buffer_length": INTERNAL,
    "extra_args": "only a plugin reads it",
    "routed_experts_prompt_start": "only leaves out the first rows of routed_experts",
    "trace_decode_token_ids": "dictates the tokens, and so leaves nothing to compare",
    **dict.fromkeys(("choice", "grammar", "json_object", "structural_tag"), NOTATION),
    **dict.fromkeys(("disable_any_whitespace", "disable_additional_properties"), WHITE_SPACE),
    "whitespace_pattern": WHITE_SPACE,
}
EXCUSED_IN_AN_OUTPUT = {
    "prompt": "requests are sent as token ids",
    "lora_request": "repeats the request; the adapter is judged by the tokens",
    "num_cache_creation_tokens": "a statistic that depends on the other requests",
    "aux_objects": "needs an object store, which no check sets up",
    "sampling_mask": "with return_sampling_mask, vLLM refuses the greedy requests of every check",
    "weight_versions": "changes only when weights are updated",
    **dict.fromkeys(("encoder_prompt", "encoder_prompt_token_ids"), "needs an encoder-decoder"),
    **dict.fromkeys(("kv_transfer_params", "ec_transfer_params"), TRANSFER),
}


def public(names):
    return {name for name in names if name[0] != "_"} - {"self", "kwargs"}


def test_every_field_of_a_request_is_sent_or_excused():
    from vllm.sampling_params import SamplingParams, StructuredOutputsParams

    boundary = Boundary((5,), 6, "a", "b", "ab", (7, 8, 9), "a")
    drawn = [name for name, row in PARAMETERS.items() if row.values or row.at]
    fields = [{"temperature": 0.5} | aimed_at(boundary, name) for name in drawn]
    fields += [{"json_schema": "{}"}, {"thinking_token_budget": 3}]
    fields += [{"prompt_logprobs": 1} | scored_from(1)]
    sent = set()
    for each in fields:
        request = Request(prompt=boundary.prompt, max_tokens=8, **each)
        params = prepare(None, script_fields(request))["params"]
        if params.structured_outputs:
            given = dataclasses.asdict(params.structured_outputs)
            sent |= {name for name, value in given.items() if value}
        names, usual = params.__struct_fields__, SamplingParams()
        sent |= {n for n in names if repr(getattr(params, n)) != repr(getattr(usual, n))}
    grammars = (field.name for field in dataclasses.fields(StructuredOutputsParams))
    everything = public({*SamplingParams.__struct_fields__, *grammars})
    assert everything - sent - EXCUSED_IN_A_REQUEST.keys() == set()
    assert sent & EXCUSED_IN_A_REQUEST.keys() <= {"output_text_buffer_length"}


def test_every_field_of_an_output_is_read_or_excused():
    from vllm.logprobs import Logprob
    from vllm.outputs import CompletionOutput, RequestOutput

    folder = Path(spec_decode_checks.__file__).parent / "_engines/offline/vllm"
    source = "".join((folder / name).read_text() for name in ("answers.py", "requests.py"))
    read = set(re.findall(r'\b(?:result|output|part|last|entry)(?:\.|, ")(\w+)', source))
    kinds = RequestOutput, CompletionOutput, Logprob
    outputs = (inspect.signature(kind).parameters for kind in kinds)
    everything = public(name for names in outputs for name in names)
    assert everything - read - EXCUSED_IN_AN_OUTPUT.keys() == set()
    assert read & EXCUSED_IN_AN_OUTPUT.keys() == set()


def test_every_setting_that_explore_draws_exists():
    from vllm import EngineArgs, envs
    from vllm.config import SpeculativeConfig

    known = {field.name for field in dataclasses.fields(EngineArgs)} | {*envs.environment_variables}
    known |= {SPECULATIVE + field.name for field in dataclasses.fields(SpeculativeConfig)}
    brought = {name for row in SETTINGS.values() for name in row.brings or ()}
    assert brought <= SETTINGS.keys()
    assert SETTINGS.keys() - known == set()


def test_a_tokenizer_that_remembers_texts_decodes_as_before():
    from vllm.tokenizers import get_tokenizer

    plain, remembering = (get_tokenizer(tiny_model().target) for _ in range(2))
    remember_token_texts(remembering)
    for tokens in ([plain.eos_token_id], [70], [71], [70], [70, 71], []):
        for options in ({}, {"skip_special_tokens": True}):
            assert remembering.decode(tokens, **options) == plain.decode(tokens, **options)
