"""Running lanes: everything behind `accelerator_matrix.nox` and the command line.

A noxfile imports this with only nox installed, so what it reaches may need no other library.
"""


class LaneError(Exception):
    """A lane cannot run. The message names the problem and the remedy."""
