class UnsupportedError(NotImplementedError):
    """The interpreter cannot run this. It is no fault of vLLM's, or of the code under test."""


class HiddenLibrary(UnsupportedError, ModuleNotFoundError):
    """Also an ImportError, since vLLM does without most libraries that it cannot import."""


def unsupported(what: str, remedy: str = "run this on a GPU") -> UnsupportedError:
    return UnsupportedError(f"interpreted-vllm does not support {what}: {remedy}")
