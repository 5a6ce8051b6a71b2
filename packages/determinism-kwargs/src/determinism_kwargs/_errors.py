"""What this package raises and warns with."""


class ProfileError(ValueError):
    """There is no such profile: an unknown platform or level, or a file that cannot be used."""


class ConflictError(ValueError):
    """The caller's engine arguments contradict a profile."""


class DeterminismWarning(UserWarning):
    """A profile was returned, but it may not do its job here."""
