"""Write a document as YAML, under the command that made it."""

import io
import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.representer import SafeRepresenter

# Unquoted, these are text in YAML 1.2 and something else to a parser that keeps 1.1's rules.
_AMBIGUOUS = re.compile(r"y|n|yes|no|on|off|true|false|null|[^a-z].*", re.IGNORECASE | re.DOTALL)


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> ScalarNode:
        style = '"' if _AMBIGUOUS.fullmatch(text) or not text.isprintable() else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Representer.add_representer(str, _Representer.represent_text)


def to_yaml(document: Mapping[str, Any], command: Sequence[str]) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.default_flow_style = False
    yaml.width = sys.maxsize
    yaml.indent(mapping=2, sequence=4, offset=2)
    text = io.StringIO()
    yaml.dump(document, text)
    return f"# Written by: {' '.join(map(_shell_word, command))}\n{text.getvalue()}"


def _shell_word(word: str) -> str:
    """One line that bash reads back. A YAML comment cannot hold a control character."""
    if word.isprintable():
        return shlex.quote(word)
    escaped = re.sub(rb"[^ -~]|['\\]", lambda byte: b"\\x%02x" % byte[0][0], os.fsencode(word))
    return f"$'{escaped.decode()}'"
