"""The two ways in which a new interpreter comes to run the runtime."""

from multiprocessing import current_process
from pathlib import Path
from typing import Any

_RUNTIME = str(Path(__file__).with_name("_runtime"))

# Any Python that inherits PYTHONPATH runs this, so it keeps to syntax that all of them accept.
_ATTACH = """\
import os, sys
if sys.version_info >= (3, 9):
    runtime = type(sys)("_entrypoint_fakes_runtime")
    runtime.__path__ = [{runtime!a}]
    sys.modules.setdefault(runtime.__name__, runtime)
    __import__(runtime.__name__ + ".hook").hook.attach_child({root!a})
"""

_RUN_SHADOWED_SITECUSTOMIZE = """\
here = os.path.dirname(__file__)
position = sys.path.index(here)
sys.path[:] = [entry for entry in sys.path if entry != here]
this = sys.modules.pop("sitecustomize", None)
try:
    import sitecustomize
except ImportError as error:
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    sys.path.insert(position, here)
    if this is not None:
        sys.modules.setdefault("sitecustomize", this)
"""

_EXPORT = """\
for name, folder in {variables!a}.items():
    rest = os.environ.get(name, "")
    if folder not in rest.split(os.pathsep):
        os.environ[name] = folder + os.pathsep + rest if rest else folder
"""


def sitecustomize(root: str) -> str:
    """The start-up hook, for a child that inherits PYTHONPATH."""
    return _ATTACH.format(runtime=_RUNTIME, root=root) + _RUN_SHADOWED_SITECUSTOMIZE


class Stowaway:
    """The hook for a child of a forkserver that was started before the stage existed.

    Such a child has the server's old environment, and runs no start-up hook. But multiprocessing
    copies the parent's `_config` into every `Process`, and the child unpickles it.
    """

    def __init__(self, root: str, variables: dict[str, str]) -> None:
        self._key = f"entrypoint-fakes {root}"
        self._code = (_ATTACH + _EXPORT).format(runtime=_RUNTIME, root=root, variables=variables)

    def __reduce__(self) -> tuple[Any, ...]:
        return exec, (self._code, {})

    def board(self) -> None:
        current_process()._config[self._key] = self  # type: ignore[attr-defined]

    def leave(self) -> None:
        current_process()._config.pop(self._key, None)  # type: ignore[attr-defined]
