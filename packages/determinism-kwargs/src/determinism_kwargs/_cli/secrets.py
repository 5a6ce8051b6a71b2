"""Masking the keys, tokens and passwords of a command line, wherever they turn up afterwards."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

_NAME = re.compile(
    r"(?<!bos_)(?<!eos_)(?<!pad_)(?<![a-z])(token|key|auth|cookie|pass|pat|sig)$"
    r"|secret|password"
    r"|(passwd|passphrase|credentials?|authorization|api.?keys?|(access|auth|hf)token)$",
    re.IGNORECASE,
)
# NAME=value, "name": "value" and --name value, also within a word that a shell will split.
_NAMED = re.compile(
    r"""(?<![\w-])(--[\w-]++(?= )|[\w-]++(?=\\?["']?\s*[:=]))"""
    r"""(?=\\?["']?\s*[:= ]\s*(?:\\?"([^"\\]+)|'([^']+)|([^\s&"',;)]+)))"""
)
_UNNAMED = re.compile(
    r"(?:Bearer|Basic) ([^\s'\"]+)|\b(hf_[A-Za-z0-9]{20,}|sk-[\w-]{16,})"
    r"|://(?:[^\s/:@]*:([^\s'\"]+)|([^\s/:@]+))@"
)
_SHORTEST = 4  # Masking a shorter value would garble everything else.


class Secrets:
    def __init__(self, words: Sequence[str]) -> None:
        inherited = [f"{name}={value}" for name, value in os.environ.items() if len(value) > 5]
        pairs = [word.partition("=")[::2] for word in (*words, *inherited)]
        pairs += [(flag, value) for flag, value in itertools.pairwise(words) if flag[:1] == "-"]
        found = {v for name, v in pairs if " " not in name and _NAME.search(name) and v[:2] != "--"}
        found.update(secret for word in (*words, *inherited) for secret in _within(word))
        self._values = sorted((v for v in found if len(v) >= _SHORTEST), key=len, reverse=True)

    def mask(self, value: Any) -> Any:
        """Take text, or a JSON document."""
        if isinstance(value, dict):
            return {key: self.mask(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.mask(item) for item in value]
        for secret in self._values if isinstance(value, str) else ():
            value = value.replace(secret, "***")
        return value


def _within(text: str) -> Iterator[str]:
    yield from ("".join(value) for name, *value in _NAMED.findall(text) if _NAME.search(name))
    yield from map("".join, _UNNAMED.findall(text))
