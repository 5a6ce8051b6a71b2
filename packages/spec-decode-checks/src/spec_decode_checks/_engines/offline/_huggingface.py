"""What the offline engines share: a Hugging Face tokenizer."""

from collections.abc import Sequence
from typing import Any

from jinja2 import TemplateError

from ..._model.requests import Prompt, Refusal, Tokens


class WithTokenizer:
    _tokenizer: Any

    def tokenize(self, prompts: Sequence[Prompt]) -> list[Tokens | Refusal]:
        return [self._encode(prompt) for prompt in prompts]

    def decode(self, spans: Sequence[Tokens]) -> list[str]:
        return [self._tokenizer.decode(list(span)) for span in spans]

    def _encode(self, prompt: Prompt) -> Tokens | Refusal:
        tokenizer = self._tokenizer
        if isinstance(prompt, str):
            return tuple(tokenizer.encode(prompt))
        try:
            text = tokenizer.apply_chat_template(prompt, tokenize=False, add_generation_prompt=True)
        except (ValueError, TemplateError) as error:
            return Refusal(str(error))
        return tuple(tokenizer.encode(text, add_special_tokens=False))
