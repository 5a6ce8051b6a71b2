"""What may be written of variables, settings and an engine's words.

spec-decode-checks and determinism-kwargs each have this file, and a test keeps the copies equal.
"""

import itertools
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote, unquote

MASK = "***"

# These only grant access, so a replay without them fails openly or computes the same.
_CREDENTIAL = re.compile(
    r"secret|passw(or)?d|passphrase|credential|authorization|(api|access|private)_?key"
    r"|(hf|hub|api|auth|access|session)_?token(?![a-z])|(^|(?<!per)_)token$"
)
_MAY_BE_SECRET = re.compile(
    r"(^|_)(key|token|auth|cookie|pass|pwd|pw|pin|pat|sig|signature|headers)(_\d+)?$"
)
_OF_A_TOKENIZER = re.compile(r"(^|_)(bos|eos|pad|unk|sep|cls|mask|stop|start|end|image)_token$")
# What is known to be harmless: a choice, an amount or a place, under a name that says so.
_CHOICE = re.compile(
    r"(^|_)(backend|method|mode|devices?|affinity_mask|arch|arch_list|dtype|type|format|layout"
    r"|level|precision|f32_default|quant|quantization|kernels?|strategy|plugins|version|partition"
    r"|alloc_conf|workspace_config|threads_bind|algo|proto|debug|logs|interpreted_vllm)$"
)
_AMOUNT = re.compile(
    r"(^|_)(max|min|num|size|bytes|mb|len|tokens|timeout|ms|seconds|threshold|seed|port)(_|$)"
)
_PLACE = re.compile(r"(path|(^|_)(dir|folder|file|home|root|cache|preload))$")
_NAMES_A_THING = re.compile(
    r"(^|_)(model|tokenizer|revision|name|template|architectures|engine|cls|class|processors)$"
)
# Each finds a secret by what stands around it.
_IN_CONTEXT = (
    re.compile(r"(?<![\w.+%-])(?:[a-z][\w+.-]*://)([^\s'\"/]+)(?=@)", re.IGNORECASE),
    re.compile(r"(?<![\w.+%/:-])(?:[a-z]+:/+)?[\w.+%-]*:(?!//)([^\s'\"]+)(?=@[\w\[])"),
    re.compile(r"\b(?:Bearer|Basic(?= \S*[\d=])) ([\w.~+/=-]{6,})"),
    re.compile(r"\b(hf_[A-Za-z0-9]{20,}|sk-[\w-]{16,})"),
)
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])([\w-]++)(?=\\?["']?\s*[:=]\s*\\?["']([^"'\\]+)|=([^\s&"',;)]+))"""
)
_SHELL_WORD = re.compile(r"""(?<![\w-])(--[\w-]+[ =]|[A-Z_][A-Z\d_]*=)(?!-)('[^']*'|"[^"]*"|\S+)""")
_CHANGE_OF_CLASS = re.compile(r"(?=[a-z][A-Z]|[A-Za-z]\d|\d[A-Za-z])")
# Masking a shorter value would garble every message.
_SHORTEST = 4
_LONGEST_WORD = 11


def is_secret_name(name: str) -> bool:
    words = _words(name)
    is_suspect = _CREDENTIAL.search(words) or _MAY_BE_SECRET.search(words)
    return bool(is_suspect) and not _OF_A_TOKENIZER.search(words)


def public_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Without the credentials, and with a mask for each value that is not known to be harmless."""
    return {
        name: value if _is_harmless(name, value) else MASK
        for name, value in variables.items()
        if _is_trivial(value) or not _is_credential(name)
    }


def has_a_mask(settings: object) -> bool:
    return any(value == MASK for _, value in _texts(settings))


class Secrets:
    """Knows the environment's secrets, and those that it is given or shown."""

    def __init__(self) -> None:
        self._values: set[str] = set()
        self._credentials: set[str] = set()
        self._variables: set[str] = set()
        for name, value in os.environ.items():
            if _is_harmless(name, value) or all(map(os.path.exists, value.split(os.pathsep))):
                continue
            self._variables.add(name)
            # CI systems call their labels keys.
            is_label = _words(name).endswith("key") and len(value) <= _LONGEST_WORD
            if _is_credential(name) or (is_secret_name(name) and not is_label):
                self.add(value, _is_credential(name))
            elif _looks_random(value) or any(_recognised(value)):
                self.add(value)

    def add(self, value: str | None, is_credential: bool = False) -> None:
        if not value or _is_trivial(value := value.strip()):
            return
        if is_credential and (len(value) > _LONGEST_WORD or _looks_random(value)):
            self._credentials.add(value)
        # An engine may quote only a part.
        parts = [*_recognised(value), *_random_runs(value)]
        for text in (value, *parts, *(part.partition(":")[2] for part in parts)):
            if len(text) >= _SHORTEST:
                self._values |= {text, quote(text, safe=""), unquote(text)}
                self._values |= {json.dumps(text)[1:-1], repr(text)[1:-1]}

    def learn(self, settings: object) -> None:
        for names, value in _texts(settings):
            if any(map(is_secret_name, names)):
                self.add(value, any(map(_is_credential, names)))
            elif self.is_secret(names[-1] if names else "", value):
                for part in (*_recognised(value), *_random_runs(value)):
                    self.add(part)

    def learn_variables(self, variables: Mapping[str, str]) -> None:
        for name, value in variables.items():
            if not _is_harmless(name, value):
                self.add(value, _is_credential(name))

    def learn_command(self, words: Sequence[str]) -> None:
        """Any word may itself be a line for a shell."""
        for before, word in itertools.pairwise(["", *words]):
            flag = before if re.fullmatch(r"-[\w-]+", before) and word[:2] != "--" else ""
            self.learn({flag: word})
            whole = re.findall(r"(?s)^([A-Z_][A-Z\d_]*=)(.*)", word)
            for name, value in (*whole, *_SHELL_WORD.findall(word)):
                learn = self.learn if name[0] == "-" else self.learn_variables
                learn({name[:-1]: value.strip("'\"")})

    def is_secret(self, name: str, value: str) -> bool:
        """Of a setting. A word is no secret merely because some variable has the same value."""
        if _is_trivial(value):
            return False
        is_named = any(known.search(_words(name)) for known in (_CHOICE, _NAMES_A_THING))
        return (
            is_secret_name(name)
            or any(_recognised(value))
            or any(credential in value for credential in self._credentials)
            or (_looks_random(value) and not is_named and not _is_a_path(value))
        )

    def public(self, settings: Any, names: tuple[str, ...] = ()) -> Any:
        """As JSON, without the credentials, and with a mask in place of each other secret."""
        if isinstance(settings, Mapping):
            return {
                str(name): self.public(value, (*names, str(name)))
                for name, value in settings.items()
                if not _is_credential(str(name)) or all(_is_trivial(v) for _, v in _texts(value))
            }
        if isinstance(settings, list | tuple):
            return [self.public(value, names) for value in settings]
        if settings is None or isinstance(settings, int | float):
            return settings
        text = str(settings)
        is_within_one = any(map(is_secret_name, names)) and not _is_trivial(text)
        return MASK if is_within_one or self.is_secret(names[-1] if names else "", text) else text

    def mask(self, text: str) -> str:
        """For words that people read. What is run again comes from `public`."""
        recognised = {secret for secret in _recognised(text) if len(secret) >= _SHORTEST}
        text = _without(text, self._values | recognised)
        listed = (found for found in _ASSIGNMENT.finditer(text) if found[1] in self._variables)
        for found in reversed([*listed]):
            start, end = found.span(2 if found[2] else 3)
            text = text[:start] + MASK + text[end:]
        return text

    def mask_output(self, text: str) -> str:
        """For a model's text, which is evidence: leave what the model could have said itself."""
        return _without(text, {v for v in self._values if len(v) >= 8 and not v.isalpha()})


def _recognised(text: str) -> Iterator[str]:
    for pattern in _IN_CONTEXT:
        yield from pattern.findall(text)
    for found in _ASSIGNMENT.finditer(text):
        name, quoted, bare = found.groups()
        in_a_query = text[found.start() - 1 : found.start()] in ("?", "&", ";")
        # In a traceback, `key=lambda` is code.
        if (quoted or name.isupper() or name[0] == "-" or in_a_query) and is_secret_name(name):
            yield from () if _is_trivial(quoted or bare) else [quoted or bare]


def _is_harmless(name: str, value: str) -> bool:
    words = _words(name)
    if _is_trivial(value):
        return True
    if is_secret_name(name) or any(pattern.search(value) for pattern in _IN_CONTEXT):
        return False
    if re.fullmatch(r"-?\d+(\.\d+)?(e-?\d+)?", value):
        return len(value) <= _SHORTEST or bool(_AMOUNT.search(words) or _CHOICE.search(words))
    if _PLACE.search(words) and "://" not in value:
        return all(_is_a_path(part) or not _looks_random(part) for part in value.split(os.pathsep))
    return bool(_CHOICE.search(words)) and "://" not in value and not _looks_random(value)


def _is_credential(name: str) -> bool:
    return bool(_CREDENTIAL.search(_words(name))) and is_secret_name(name)


def _is_trivial(value: str) -> bool:
    return len(value) < _SHORTEST or value.lower() in ("true", "false", "none", "auto")


def _is_a_path(value: str) -> bool:
    return os.path.exists(value) or bool(re.fullmatch(r"[.~]*/[\w./@+-]*", value))  # noqa: PTH110


def _looks_random(value: str) -> bool:
    return any(_random_runs(value))


def _random_runs(value: str) -> Iterator[str]:
    """Names such as `SmolLM2` and `eagle3` are shorter, or change less between their classes."""
    for run in re.findall(r"[A-Za-z\d]{8,}", value):
        changes = len(_CHANGE_OF_CLASS.findall(run))
        if 4 * changes >= max(len(run), 12) or (len(run) >= 20 and re.search(r"\d", run)):
            yield run


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z\d]+", "_", name).strip("_").lower()


def _texts(settings: object, names: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each with the names that it stands under."""
    if isinstance(settings, Mapping):
        for name, value in settings.items():
            yield from _texts(value, (*names, str(name)))
    elif isinstance(settings, list | tuple):
        for value in settings:
            yield from _texts(value, names)
    elif settings is not None and not isinstance(settings, int | float):
        yield names, str(settings)


def _without(text: str, secrets: set[str]) -> str:
    for secret in sorted((secret for secret in secrets if secret in text), key=len, reverse=True):
        # A short word is also part of others.
        edges = ("(?<![a-z])", "(?![a-z])") if secret.isalpha() and len(secret) < 8 else ("", "")
        text = re.sub(re.escape(secret).join(edges), MASK, text)
    return text
