"""Measure an isolated test when its parent is measured, by pytest-cov or by coverage itself."""

import os
import sys
from typing import Any

import pytest


def _current() -> Any:
    measurer = getattr(sys.modules.get("coverage"), "Coverage", None)
    return measurer and measurer.current()


def settings() -> dict[str, Any] | None:
    """`Coverage` arguments for a child to measure what this process does."""
    if not (current := _current()):
        return None
    config = current.config
    return {
        "config_file": config.config_file or False,
        "data_file": os.path.abspath(config.data_file),  # noqa: PTH100
        "source": config.source,
        "include": config.run_include,
        "omit": config.run_omit,
        "branch": config.branch,
    }


def start(config: pytest.Config, arguments: dict[str, Any]) -> Any:
    """Measure into a file of this process's own, which the parent combines with the others."""
    if inherited := _current():
        inherited.stop()
    measurer = __import__("coverage").Coverage(**arguments, data_suffix=True)
    quiet = ["module-not-imported", "module-not-measured", "no-data-collected", "already-imported"]
    measurer.set_option("run:disable_warnings", quiet)
    measurer.start()
    # pytest-cov switches contexts on, and pauses, the object that it knows.
    plugin = config.pluginmanager.getplugin
    for holder in (getattr(plugin("_cov"), "cov_controller", None), plugin("_cov_contexts")):
        if holder:
            holder.cov = measurer
    return measurer
