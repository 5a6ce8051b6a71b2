"""Faults and repairs for real vLLM. Each public function is a `vllm.general_plugins` entry point.

They patch the V1 model runner's samplers and the scheduler, as vLLM 0.32.0 has them on a CPU.
"""

import functools
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager

from entrypoint_fakes import FakeEntryPoints

VERIFIER = "vllm.v1.sample.rejection_sampler"
SCHEDULER = "vllm.v1.core.sched.scheduler"


def patch(target: str):
    """Replace "module:attribute" with the decorated function, which gets the original first."""
    module, _, path = target.partition(":")
    *owners, name = path.split(".")
    owner = pkgutil.resolve_name(f"{module}:{'.'.join(owners)}")
    original = getattr(owner, name)
    is_static = isinstance(vars(owner).get(name), staticmethod)

    def install(replacement):
        replacement.__code__ = replacement.__code__.replace(co_name=name)  # for tracebacks

        @functools.wraps(original)
        def patched(*args, **kwargs):
            return replacement(original, *args, **kwargs)

        setattr(owner, name, staticmethod(patched) if is_static else patched)

    return install


@contextmanager
def planted(*names: str) -> Iterator[None]:
    """Load "module:function"s of this package, in order, in each engine that starts meanwhile."""
    source = "import pkgutil\n\ndef plant():\n" + "".join(
        f"    pkgutil.resolve_name('{__name__}.{name}')()\n" for name in names
    )
    with FakeEntryPoints() as fakes:
        # One entry point for all: vLLM loads several in no fixed order.
        fakes.add_module("planted_faults", source)
        fake = fakes.add("vllm.general_plugins", "planted_faults", "planted_faults:plant")
        yield
        fake.assert_loaded(in_child=True)
