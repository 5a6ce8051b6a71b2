"""A tokenizer of bytes and pairs of letters. Nothing is trained, so it is the same everywhere."""

import itertools
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

# A prime, so that every block of a kernel has a masked end.
VOCABULARY = 509
END = 0
_SPECIAL = ["<|end|>", *(f"<|{role}|>" for role in ("system", "user", "assistant", "tool"))]
_MARKS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
_SPACE, _BY_FREQUENCY = "Ġ", "etaoinshrdlcumwf"
_CHAT_TEMPLATE = (
    "{% for tool in tools or [] %}<|system|>{{ tool.function.name }}{% endfor %}"
    "{% for message in messages %}<|{{ message.role }}|>{{ message.content or '' }}"
    "{% for call in message.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>"
    "{% endfor %}<|end|>{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}"
)


def make_tokenizer() -> Any:
    singles = [*_SPECIAL, *_MARKS, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    pairs = itertools.product(_SPACE + _BY_FREQUENCY, _BY_FREQUENCY)
    merges = list(itertools.islice(pairs, VOCABULARY - len(singles)))
    pieces = [*singles, *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(_SPECIAL)
    tokenizer.add_tokens(_MARKS)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token=_SPECIAL[END], chat_template=_CHAT_TEMPLATE
    )
