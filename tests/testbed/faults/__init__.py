"""Faults and repairs for real vLLM: each is a public function of a module here."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from entrypoint_fakes import FakeEntryPoints

from .planting import never_ran


@contextmanager
def planted(*names: str) -> Iterator[None]:
    """Plant these, in order, in each engine that starts meanwhile. Each fault must then run.

    They take the place of any that an outer scope plants.
    """
    with tempfile.TemporaryDirectory() as receipts, FakeEntryPoints() as fakes:
        module = f"planted_{Path(receipts).name}"
        # One entry point for all: vLLM loads several in no fixed order.
        fakes.add_module(
            module,
            f"from {__name__}.planting import plant\n\n"
            f"def register():\n    plant({names!r}, {receipts!r})\n",
        )
        fakes.hide("vllm.general_plugins", "planted_faults")
        fake = fakes.add("vllm.general_plugins", "planted_faults", f"{module}:register")
        yield
        fake.assert_loaded(in_child=True)
        faults = [name for name in names if not name.startswith("repair_")]
        idle = [problem for name in faults for problem in never_ran(Path(receipts), name)]
        assert not idle, f"planted, but never ran: {', '.join(idle)}"
