"""The pytest entry point. Outside `interpreted-vllm run` it does nothing."""

import os
from typing import Any


def pytest_configure(config: Any) -> None:
    if os.environ.get("INTERPRETED_VLLM"):
        from ._pytest_emulation import Emulation

        config.pluginmanager.register(Emulation(config))
