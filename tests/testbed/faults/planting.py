"""Change vLLM inside an engine's process, and leave a receipt when the changed code runs."""

import functools
import importlib
import inspect
import pkgutil
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path

_MODULES = ("common", "layers", "parameters", "repairs", "sampling", "situations", "verification")
_PLANTED, _RAN = ".planted", ".ran"
_receipts: ContextVar[Path] = ContextVar("the folder of the fault that is being planted")


def plant(names: Sequence[str], receipts: str) -> None:
    modules = [f"{__package__}.{name}" for name in _MODULES]
    functions = {k: v for name in modules for k, v in vars(importlib.import_module(name)).items()}
    for name in names:
        _receipts.set(Path(receipts, name))
        _receipts.get().mkdir(exist_ok=True)
        functions[name]()


def never_ran(receipts: Path, name: str) -> Iterator[str]:
    targets = sorted((receipts / name).glob(f"*{_PLANTED}"))
    if not targets:
        yield name
    for target in targets:
        if not target.with_suffix(_RAN).exists():
            yield f"{name} in {target.stem}"


def patch(target: str):
    """Replace "module:attribute" with the decorated function, which gets the original first."""
    module, _, path = target.partition(":")
    *owners, name = path.split(".")
    owner = pkgutil.resolve_name(f"{module}:{'.'.join(owners)}")
    original = getattr(owner, name)
    is_static = isinstance(vars(owner).get(name), staticmethod)
    note_run = _receipt(path)

    def install(replacement):
        replacement.__code__ = replacement.__code__.replace(co_name=name)  # for tracebacks

        @functools.wraps(original)
        def patched(*args, **kwargs):
            note_run()
            return replacement(original, *args, **kwargs)

        setattr(owner, name, staticmethod(patched) if is_static else patched)

    return install


def edit_function(target: str, old: str, new: str) -> None:
    """Change the source of a Python function, which must not use `super()`."""
    function = pkgutil.resolve_name(target)
    source = textwrap.dedent(inspect.getsource(function))
    assert source.count(old) == 1, f"{target} has {old!r} {source.count(old)} times"
    made: dict[str, Callable] = {}
    exec(source.replace(old, new), function.__globals__, made)
    patch(target)(lambda _, *args, **kwargs: made[function.__name__](*args, **kwargs))


def edit_kernel(target: str, old: str, new: str, launched_by: str = "") -> None:
    """Change the source of a Triton kernel, or of a function in one, before its first launch."""
    kernel = _kernel(target)
    assert kernel.src.count(old) == 1, f"{target} has {old!r} {kernel.src.count(old)} times"
    kernel._unsafe_update_src(kernel.src.replace(old, new))
    note_run = _receipt(kernel.__name__)
    _kernel(launched_by or target).add_pre_run_hook(lambda *args, **kwargs: note_run())


def _kernel(target: str):
    kernel = pkgutil.resolve_name(target)
    while hasattr(kernel, "values"):  # @triton.heuristics
        kernel = kernel.fn
    return kernel


def _receipt(target: str) -> Callable[[], None]:
    folder = _receipts.get()
    (folder / f"{target}{_PLANTED}").touch()
    return functools.cache((folder / f"{target}{_RAN}").touch)
