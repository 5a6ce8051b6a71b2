"""Fit the built-in settings to the installed vLLM.

Its source says what it takes. That also serves forks and nightly builds, whose version numbers
say little, and it saves the import.
"""

import re
from collections.abc import Iterable

from ._errors import ProfileError
from ._machine import package_source
from ._profile import Setting
from ._table import BATCH_INVARIANT


def fit_to_installed_vllm(settings: Iterable[Setting]) -> tuple[Setting, ...]:
    """Drop the switches for features that this vLLM lacks."""
    settings = tuple(settings)
    source = package_source("vllm", "engine/arg_utils.py") if settings else ""
    # A class ends at the next line that starts in the first column.
    engine_args = re.search(r"^class EngineArgs\b.*\n((?:[ \t].*\n|\n)*)", source + "\n", re.M)
    arguments = set(re.findall(r"^    (\w+):", engine_args[1], re.M)) if engine_args else set()
    if "max_num_seqs" not in arguments:  # No vLLM, or one that this cannot read.
        return settings
    variables = set(re.findall(r'"(VLLM_\w+)"', package_source("vllm", "envs.py")))

    fitted = []
    for setting in settings:
        is_vllms = not setting.env or setting.name.startswith("VLLM_")
        if not is_vllms or setting.name in (variables if setting.env else arguments):
            fitted.append(setting)
        elif setting.name == BATCH_INVARIANT.name:
            raise ProfileError(
                "The installed vLLM has no batch-invariant mode. Upgrade it, or use level 'strict'."
            )
    return tuple(fitted)
