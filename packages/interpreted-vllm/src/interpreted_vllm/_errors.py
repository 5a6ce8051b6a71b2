class UnsupportedError(NotImplementedError):
    """The interpreter cannot run this. It is no fault of vLLM's, or of the code under test."""


def unsupported(what: str, remedy: str = "run this on a GPU") -> UnsupportedError:
    return UnsupportedError(f"interpreted-vllm does not support {what}: {remedy}")
