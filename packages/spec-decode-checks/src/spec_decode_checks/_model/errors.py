class UsageError(ValueError):
    """Bad input, or a reference that cannot run: no verdict is possible."""


class EngineCrash(Exception):
    """An engine raised, died or stopped answering."""

    def __init__(self, summary: str, traceback: str = "") -> None:
        super().__init__(summary, traceback)
        self.summary = summary
        self.traceback = traceback


class RefusedArguments(UsageError):
    """An engine would not start. That is its own fault if the reference takes the same."""

    def __init__(self, message: str, crash: EngineCrash | None = None) -> None:
        super().__init__(message)
        self.crash = crash


class Unavailable(UsageError):
    """An engine cannot be asked anything more. What it has answered still counts."""
