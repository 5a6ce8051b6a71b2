"""The one place where keys, tokens and passwords are recognised and masked."""

import itertools
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar
from urllib.parse import quote, unquote

import msgspec

_Value = TypeVar("_Value")

MASK = "***"

_SECRET_NAME = re.compile(
    r"((secret|password).*|passwd|passphrase|credentials?|authorization|api.?keys?|access.?key(.id)?"
    r"|(^|[^a-z])(token|key|auth|cookie|pass|pat|sig|signature)|(access|auth|api|hf)token)$",
    re.IGNORECASE,
)
_TOKENIZER_SETTING = re.compile(r"(^|_)(bos|eos|pad|unk|sep|cls|mask|stop|start|end|image)_token$")
# Each finds a secret by what stands around it. The last group is the secret.
_IN_CONTEXT = (
    re.compile(r"(?<![\w.+%-])(?:[a-z][\w+.-]*://)([^\s'\"/]+)(?=@)", re.IGNORECASE),
    re.compile(r"(?<![\w.+%/:-])(?:[a-z]+:/+)?[\w.+%-]*:(?!//)([^\s'\"]+)(?=@[\w\[])"),
    re.compile(r"\b(?:Bearer|Basic(?= \S*[\d=])) ([\w.~+/=-]{6,})"),
    re.compile(r"\b(hf_[A-Za-z0-9]{20,}|sk-[\w-]{16,})"),
)
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])([\w-]++)(?=\\?["']?\s*[:=]\s*\\?["']([^"'\\]+)|=([^\s&"',;)]+))"""
)
# Masking a shorter value would garble every message.
_SHORTEST = 4
_SHORTEST_INHERITED = 6


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _TOKENIZER_SETTING.search(name)


class Secrets:
    """Knows the environment's secrets, and those that it is given or shown."""

    def __init__(self) -> None:
        self._values: set[str] = set()
        for name, value in os.environ.items():
            if len(value) >= _SHORTEST_INHERITED:
                self.learn({name: value})

    def add(self, value: str | None) -> None:
        if value and _could_be_secret(value := value.strip()):
            spellings = {value, quote(value, safe=""), unquote(value)}
            self._values |= spellings | {json.dumps(value)[1:-1], repr(value)[1:-1]}

    def learn(self, given: object, under_secret_name: bool = False) -> None:
        """Remember what is secret in settings, or in text such as a URL or a command's word."""
        if isinstance(given, Mapping):
            for name, value in given.items():
                self.learn(value, under_secret_name or is_secret_name(str(name)))
        elif isinstance(given, list | tuple):
            for value in given:
                self.learn(value, under_secret_name)
        elif isinstance(given, str):
            name, _, value = given.partition("=")
            if name.isidentifier() and is_secret_name(name):
                self.add(value)
            for secret in (given,) if under_secret_name else _recognised(given):
                self.add(secret)
                if not under_secret_name:
                    self.add(secret.partition(":")[2])  # the password of user:password

    def learn_command(self, words: Sequence[str]) -> None:
        self.learn(list(words))
        self.learn({flag: value for flag, value in itertools.pairwise(words) if flag[:1] == "-"})

    def mask(self, text: str) -> str:
        recognised = {secret for secret in _recognised(text) if len(secret) >= _SHORTEST}
        return _without(text, self._values | recognised)

    def mask_output(self, text: str) -> str:
        """For a model's text, which is evidence: leave what the model could have said itself."""
        return _without(text, {v for v in self._values if len(v) >= 8 and not v.isalpha()})

    def mask_fields(self, struct: _Value, *names: str) -> _Value:
        given: Any = struct
        masked = {name: self.mask(getattr(given, name)) for name in names}
        copy: _Value = msgspec.structs.replace(given, **masked)
        return copy

    def public(self, settings: Any) -> Any:
        """The settings as JSON, without their secrets: a replay would send a mask as one."""
        if isinstance(settings, Mapping):
            return {
                str(name): self.public(value)
                for name, value in settings.items()
                if not (is_secret_name(str(name)) and _could_be_secret(value))
            }
        if isinstance(settings, list | tuple):
            return [self.public(value) for value in settings]
        plain = settings is None or isinstance(settings, int | float)
        return settings if plain else self.mask(str(settings))


def _could_be_secret(value: object) -> bool:
    """A switch such as SCALE_PER_TOKEN=1 cannot."""
    text = isinstance(value, str) and len(value) >= _SHORTEST
    return isinstance(value, list | tuple) or (text and str(value).lower() not in ("true", "false"))


def _recognised(text: str) -> Iterator[str]:
    for pattern in _IN_CONTEXT:
        yield from pattern.findall(text)
    for found in _ASSIGNMENT.finditer(text):
        name, quoted, bare = found.groups()
        in_a_query = text[found.start() - 1 : found.start()] in ("?", "&", ";")
        # In a traceback, `key=lambda` is code.
        if is_secret_name(name) and (quoted or name.isupper() or name[0] == "-" or in_a_query):
            yield quoted or bare


def _without(text: str, secrets: set[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text
