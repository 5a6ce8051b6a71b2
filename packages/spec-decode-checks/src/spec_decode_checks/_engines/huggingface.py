"""Hugging Face tokenizers, which both offline engines use."""

from typing import Any

from jinja2 import TemplateError

from .._engine import Prompt, Refusal, Tokens


def tokenize(tokenizer: Any, prompt: Prompt) -> Tokens | Refusal:
    if isinstance(prompt, str):
        return tuple(tokenizer.encode(prompt))
    try:
        text = tokenizer.apply_chat_template(prompt, tokenize=False, add_generation_prompt=True)
    except (ValueError, TemplateError) as error:
        return Refusal(str(error))
    return tuple(tokenizer.encode(text, add_special_tokens=False))
