"""All checks. A new family is one module here, with its `CHECKS`."""

import importlib
import pkgutil

from ._check import Check
from ._untargeted import UNTARGETED

# The plainest first, since it gets the findings that several checks share. Any other runs last.
_ORDER = (
    *("greedy", "logprobs", "constraints", "min_p", "endings", "pairs", "lengths", "cache"),
    *(
        "recurrent",
        "scheduling",
        "delivery",
        "chat",
        "inputs",
        "seeds",
        "sampling",
        "constrained",
        "token_budget",
    ),
)
_FOUND = (module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_")
REGISTRY: dict[str, Check] = {
    check.name: check
    for family in dict.fromkeys((*_ORDER, *_FOUND))
    for check in importlib.import_module(f"{__name__}.{family}").CHECKS
}
EVERY_CHECK = REGISTRY | {UNTARGETED.name: UNTARGETED}
