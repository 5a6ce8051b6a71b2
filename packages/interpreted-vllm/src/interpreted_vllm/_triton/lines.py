"""Where in the source each of a module's loads, stores and atomics was written."""

import os
import re
from collections.abc import Iterator

_ACCESS = r"(?m)^\s*(?:%\S+ = )?tt\.(?:load|store|atomic_rmw|atomic_cas) .* loc\((.*)\)$"


def lines_of_accesses(text: str) -> Iterator[tuple[str, int]]:
    """Each file is given relative to the kernel's own, which is elsewhere in another checkout."""
    aliases = dict(re.findall(r"(?m)^(#loc\d*) = loc\((.*)\)$", text))

    def resolved(location: str) -> tuple[str, int] | None:
        """Of a call site, the place within the function that is called."""
        if found := re.match(r'"(.*?)":(\d+):', location):
            return found[1], int(found[2])
        alias = re.search(r"#loc\d*", location)
        return resolved(aliases[alias[0]]) if alias else None

    own = resolved("#loc") if "#loc" in aliases else None
    for location in re.findall(_ACCESS, text):
        place = resolved(location)
        yield (os.path.relpath(place[0], own[0]), place[1]) if place and own else (".", 0)
