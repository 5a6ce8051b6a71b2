"""The qwen3 parser's count for usage.reasoning_tokens depends on how many tokens a step emits.

The server's detokenizer and parser are given the steps that a reasoning model would emit.
"""

import itertools
import sys
from types import SimpleNamespace

from transformers import AutoTokenizer
from vllm import SamplingParams
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.chat_completion.stream_processor import ChatStreamProcessor
from vllm.parser.parser_manager import ParserManager
from vllm.tokenizers.hf import get_cached_tokenizer
from vllm.v1.engine.detokenizer import IncrementalDetokenizer

tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
tokenizer.add_tokens(["<think>", "</think>"])
tokenizer = get_cached_tokenizer(tokenizer)


def streamed(text, block, stop):
    """One token comes of the prompt, and then `block` of each step."""
    request = ChatCompletionRequest(messages=[], stop=stop, stream=True)
    kind = ParserManager.get_parser(reasoning_parser_name="qwen3")
    parser, prompt = kind(tokenizer, None, chat_template_kwargs={}), tokenizer.encode("Hi")
    stream = ChatStreamProcessor(request, parser, enable_auto_tools=False, parser_cls=kind)
    parameters = SamplingParams(stop=stop)
    given = SimpleNamespace(request_id="0", prompt_token_ids=prompt, sampling_params=parameters)
    detokenizer = IncrementalDetokenizer.from_new_request(tokenizer, given)
    tokens = tokenizer.encode(text)
    for start, end in itertools.pairwise([0, *range(1, len(tokens), block), len(tokens)]):
        step, reason = tokens[start:end], "length" if end == len(tokens) else None
        detokenizer.update(step, False)
        new_text = detokenizer.get_next_output_text(bool(reason), True)
        stream.step(new_text, step, reason, prompt)
    return parser.count_reasoning_tokens(tuple(tokens))


reasoning = "It is 日本語 and 日本"
expected = 4 * [len(tokenizer.encode(reasoning))]
got = [streamed(f"<think>{reasoning}</think>Yes.", block, stop=[]) for block in (1, 2, 3, 4)]

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
