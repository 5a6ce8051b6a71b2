"""All checks. A new family is one module here, with its `CHECKS` and their `PLACE` in a run."""

import importlib
import pkgutil

from ._check import Check
from ._unaimed import UNAIMED

_FAMILIES = [
    importlib.import_module(f"{__name__}.{module.name}")
    for module in pkgutil.iter_modules(__path__)
    if not module.name.startswith("_")
]

REGISTRY: dict[str, Check] = {
    check.name: check
    for family in sorted(_FAMILIES, key=lambda family: family.PLACE)
    for check in family.CHECKS
}
EVERY_CHECK = REGISTRY | {UNAIMED.name: UNAIMED}
