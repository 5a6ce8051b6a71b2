class UsageError(ValueError):
    """Bad input, or a reference that cannot run: no verdict is possible."""


class EngineCrash(Exception):
    """An engine raised, died or stopped answering."""

    def __init__(self, summary: str, traceback: str = "") -> None:
        super().__init__(summary, traceback)
        self.summary = summary
        self.traceback = traceback
