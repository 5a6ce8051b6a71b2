"""A benchmark's figures beside their goals."""

import sys
from collections.abc import Sequence


def print_table(rows: Sequence[tuple[str, str, str, str, bool]]) -> None:
    """Each row ends with whether it met its goal. If one did not, the benchmark fails."""
    print("| What | Against | Measured | Goal | Met |\n|---|---|---|---|---|")
    for *cells, met in rows:
        print(f"| {' | '.join(cells)} | {'yes' if met else 'no'} |")
    if missed := [what for what, *_, met in rows if not met]:
        sys.exit(f"missed its goal: {'; '.join(missed)}")
