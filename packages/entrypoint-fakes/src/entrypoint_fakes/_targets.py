"""Turn what a user points a fake at into something that another process can import."""

from __future__ import annotations

import gc
import os
import re
import site
import sys
import zlib
from dataclasses import dataclass, field
from functools import cache, reduce
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ._runtime.view import SITE

if TYPE_CHECKING:
    from ._runtime.view import Location

_MAIN = ("__main__", "__mp_main__")
_REMEDY = (
    "Define it at the top level of an importable module (a test module or conftest.py will do),"
    " or give its source to add_module() and pass 'module:attr'."
)


@dataclass(frozen=True)
class Target:
    value: str
    # Where a child finds the module and its parent packages, if they are not installed.
    locations: dict[str, Location] = field(default_factory=dict)
    # Names that `value` uses for modules whose own name will not do.
    aliases: dict[str, ModuleType] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        """Modules cannot be pickled. Another process finds them through `locations`."""
        return Target, (self.value, self.locations)


def resolve(target: object) -> Target:
    if isinstance(target, str):
        return _from_text(target)
    if isinstance(target, ModuleType):
        _refuse_main(target.__name__, target)
        return _locate(target, "")
    name, qualname = getattr(target, "__module__", None), getattr(target, "__qualname__", None)
    if not (isinstance(name, str) and isinstance(qualname, str)):
        raise ValueError(
            f"{target!r} is not a valid target. Pass a class, a function or 'module:attr'."
        )
    if "<" in qualname:
        kind = "a lambda" if qualname.endswith("<lambda>") else "local to a function"
        raise ValueError(f"{qualname} is {kind}, so no other process can import it. {_REMEDY}")
    _refuse_main(name, target)
    return _locate(_defining_module(target, name, qualname), qualname)


def import_path() -> list[str]:
    """The part of `sys.path` that a new interpreter would not have."""
    folders = (os.path.abspath(entry) for entry in sys.path if isinstance(entry, str))
    return [folder for folder in folders if not _is_installed(folder) and not folder.endswith(SITE)]


def _from_text(text: str) -> Target:
    name, colon, attribute = text.partition(":")
    if not _is_dotted_name(name) or (colon and not _is_dotted_name(attribute)):
        raise ValueError(
            f"{text!r} is not a valid target. Write 'package.module:attr' or 'package.module',"
            " or pass the class or function itself."
        )
    _refuse_main(name, text)
    return Target(text, _locations(name, name, sys.modules.get(name)))


def _refuse_main(module: str, target: object) -> None:
    if module in _MAIN:
        raise ValueError(
            f"{target!r} belongs to __main__, which is another module in each process. {_REMEDY}"
        )


def _defining_module(target: object, name: str, qualname: str) -> ModuleType:
    def defines(module: object) -> bool:
        try:
            return bool(reduce(getattr, qualname.split("."), module) == target)
        except AttributeError:
            return False

    if defines(sys.modules.get(name)):
        return sys.modules[name]
    # pytest imports every conftest.py outside a package as "conftest"; each evicts the last.
    for module in gc.get_objects():
        if type(module) is ModuleType and vars(module).get("__name__") == name and defines(module):
            return module
    raise ValueError(f"{target!r} cannot be imported as {name}:{qualname}. {_REMEDY}")


def _locate(module: ModuleType, qualname: str) -> Target:
    name = module.__name__
    file = getattr(module, "__file__", None)
    if file is None and getattr(module, "__spec__", None) is None:
        raise ValueError(
            f"Module {name!r} has no file, so no other process can import it. {_REMEDY}"
        )
    # With --import-mode=importlib, a folder such as "my-project" becomes part of the name.
    alias = ".".join(re.sub(r"\W|^(?=\d)|^$", "_", part) for part in name.split("."))
    if sys.modules.get(alias, module if alias != name else None) is not module:
        alias += f"_{zlib.crc32(os.fsencode(file or name)):08x}"
    return Target(
        value=f"{alias}:{qualname}" if qualname else alias,
        locations=_locations(alias, name, module),
        aliases={} if alias == name else {alias: module},
    )


def _locations(alias: str, name: str, module: ModuleType | None) -> dict[str, Location]:
    file = getattr(module, "__file__", None)
    if not file or not file.endswith(".py") or _is_installed(file) or not os.path.isfile(file):
        return {}
    locations = {alias: (file, list(module.__path__) if hasattr(module, "__path__") else None)}  # type: ignore[union-attr]
    while "." in name:
        alias, name = alias.rpartition(".")[0], name.rpartition(".")[0]
        package = sys.modules.get(name)
        locations[alias] = getattr(package, "__file__", None), [*getattr(package, "__path__", ())]
    return locations


def _is_dotted_name(text: str) -> bool:
    return all(part.isidentifier() for part in text.split("."))


def _is_installed(path: str) -> bool:
    return (path + os.sep).startswith(_library_folders())


@cache
def _library_folders() -> tuple[str, ...]:
    standard_library = os.path.dirname(os.__file__)
    folders = [standard_library, *site.getsitepackages(), site.getusersitepackages()]
    return tuple(folder + os.sep for folder in folders)
