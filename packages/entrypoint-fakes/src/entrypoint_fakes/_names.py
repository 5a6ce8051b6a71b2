"""Check the names that end up in metadata files and file names."""

import re

SCRIPT_GROUPS = ("console_scripts", "gui_scripts")


def _require(kind: str, value: object, pattern: str, remedy: str) -> None:
    if not (isinstance(value, str) and value.isprintable() and re.fullmatch(pattern, value)):
        raise ValueError(f"{value!r} is not a valid {kind}. {remedy}")


def check_group(group: str) -> None:
    _require(
        "entry point group",
        group,
        r"\w[\w.-]*",
        "Use letters, digits, '_', '-' and '.', as in 'vllm.general_plugins'.",
    )


def check_entry_point(group: str, name: str) -> None:
    check_group(group)
    _require(
        "entry point name",
        name,
        r"(?![ #;])[^\[\]=]+(?<! )",
        "Use one line without '[', ']' or '=', with no space at either end"
        " and no '#' or ';' at the start.",
    )
    if group in SCRIPT_GROUPS:
        _require("script name", name, r"\w[\w.+-]*", "Use letters, digits, '_', '-', '+' and '.'.")


def check_distribution(name: str, version: str) -> None:
    _require(
        "distribution name",
        name,
        r"[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?",
        "Use ASCII letters and digits, with '-', '_' or '.' between them.",
    )
    _require(
        "version",
        version,
        r"(?ai)v?(\d+!)?\d+(\.\d+)*([._-]?(a|b|c|rc|alpha|beta|pre|preview)[._-]?\d*)?"
        r"(-\d+|[._-]?(post|rev|r)[._-]?\d*)?([._-]?dev[._-]?\d*)?(\+[a-z\d]+([._-][a-z\d]+)*)?",
        "Use a PEP 440 version as a string, such as '1.2' or '0.32.0+cpu'.",
    )


def check_requirement(requirement: str) -> None:
    _require("requirement", requirement, r"[A-Za-z0-9].*", "Use one line, such as 'numpy>=2'.")


def check_module(name: str) -> None:
    _require(
        "module name", name, r"(?a)(?!__)[^\W\d]\w*", "Use a top-level name, such as 'my_plugin'."
    )


def normalize(distribution: str) -> str:
    return re.sub(r"[-_.]+", "_", distribution).lower()
