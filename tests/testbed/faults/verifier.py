"""Where vLLM samples and verifies drafts."""

from collections.abc import Callable

from .planting import patch

SAMPLE = "vllm.v1.worker.gpu.sample"
VERIFIER = "vllm.v1.worker.gpu.spec_decode.rejection_sampler"
KERNELS = f"{VERIFIER}_utils"


def while_verifying(target: str) -> Callable:
    """As `patch`, for steps with drafts only: the verifier shares this code with the sampler."""
    verifying = []

    @patch(f"{VERIFIER}:RejectionSampler._verify")
    def _(original, *args):
        verifying.append(True)
        try:
            return original(*args)
        finally:
            verifying.pop()

    def install(replacement):
        @patch(target)
        def _(original, *args, **kwargs):
            if verifying:
                return replacement(original, *args, **kwargs)
            return original(*args, **kwargs)

    return install
