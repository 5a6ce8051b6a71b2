"""A lane is an accelerator and a start method."""

from dataclasses import dataclass

ACCELERATORS = ("cpu", "cuda", "rocm", "xpu")
START_METHODS = ("fork", "spawn", "forkserver")


@dataclass(frozen=True)
class Lane:
    """Where tests run. An emulated lane has an emulated GPU, or only its accelerator's policy."""

    accelerator: str
    start_method: str
    emulated: bool = False

    def __post_init__(self) -> None:
        require_choice("accelerator", self.accelerator, ACCELERATORS)
        require_choice("start method", self.start_method, START_METHODS)

    @property
    def name(self) -> str:
        """The name of the lane's nox session, such as `rocm-spawn`."""
        return f"{self.accelerator}-{self.start_method}"


def require_choice(what: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"unknown {what} {value!r}; choose from {', '.join(choices)}")
