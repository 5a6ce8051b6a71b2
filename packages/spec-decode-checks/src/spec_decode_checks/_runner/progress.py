from collections.abc import Callable

# Called with a step's name and the share of its side's work that is done.
Progress = Callable[[str, float], None]
