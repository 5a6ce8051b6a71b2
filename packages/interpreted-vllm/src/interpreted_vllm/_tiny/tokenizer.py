"""A tokenizer of bytes and pairs of letters. Nothing is trained, so it is the same everywhere."""

import itertools
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

# A prime, so that every block of a kernel has a masked end.
VOCABULARY = 509
END, MASK = 0, 4
_SPECIAL = ["<|end|>", *(f"<|{role}|>" for role in ("system", "user", "assistant", "tool"))]
_MARKS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
_SPACE, _BY_FREQUENCY = "Ġ", "etaoinshrdlcumwf"
_CHAT_TEMPLATE = (
    "{% for tool in tools or [] %}<|system|>{{ tool.function.name }}{% endfor %}"
    "{% for message in messages %}<|{{ message.role }}|>{{ message.content or '' }}"
    '{% for call in message.tool_calls or [] %}<tool_call>{"name": "{{ call.function.name }}", '
    '"arguments": {{ call.function.arguments | tojson }}}</tool_call>'
    "{% endfor %}<|end|>{% endfor %}{% if add_generation_prompt %}<|assistant|><think>{% endif %}"
)
_SINGLES = [*_SPECIAL, *_MARKS, *sorted(pre_tokenizers.ByteLevel.alphabet())]
_MERGES = [('"', "}"), ('"}', "}"), *itertools.product(_SPACE + _BY_FREQUENCY, _BY_FREQUENCY)]
del _MERGES[VOCABULARY - len(_SINGLES) :]
IDS = {piece: n for n, piece in enumerate([*_SINGLES, *map("".join, _MERGES)])}
UNPRINTABLE = [n for piece, n in IDS.items() if not piece.replace(_SPACE, "").isascii()]


def make_tokenizer() -> Any:
    tokenizer = Tokenizer(models.BPE(IDS, _MERGES))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(_SPECIAL)
    tokenizer.add_tokens(_MARKS)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token=_SPECIAL[END], chat_template=_CHAT_TEMPLATE
    )
