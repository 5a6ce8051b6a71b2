"""The built-in settings: why each exists, what it costs, and where the evidence is."""

from dataclasses import replace

from ._profile import Setting

_PULL = "https://github.com/vllm-project/vllm/pull/"
_FILE = "https://github.com/vllm-project/vllm/blob/v0.36.0/"

ONE_SEQUENCE = Setting(
    "max_num_seqs",
    1,
    reason="Kernels choose their order of summation by batch shape; one request at a time "
    "keeps that shape the same.",
    cost="No batching: requests run one after another.",
    source=f"{_PULL}35043",
)
NO_PREFIX_CACHE = Setting(
    "enable_prefix_caching",
    False,
    reason="After a cache hit only the prompt's tail is computed, in another shape than on a miss.",
    cost="Shared prefixes are computed again for each request.",
    source=f"{_PULL}35553",
)
FIXED_CHUNKS = Setting(
    "max_num_batched_tokens",
    8192,
    reason="The budget decides where a prompt is cut into chunks, and LLM and `vllm serve` "
    "default to different ones. Any value serves if both engines have it.",
    cost="None, unless another budget suits the device better.",
    source=f"{_PULL}41335",
)
SYNC_SCHEDULING = Setting(
    "async_scheduling",
    False,
    reason="A step that is planned before the last one ends can hold other requests "
    "from run to run.",
    cost="The device idles while each step is scheduled.",
    source=f"{_PULL}34878",
)
EAGER = Setting(
    "enforce_eager",
    True,
    reason="Captured graphs pad a batch to a recorded size, which changes the kernels' shapes.",
    cost="No compilation or graphs: slower decoding, though a faster boot.",
    source=f"{_PULL}34878",
)
DETERMINISTIC_INDUCTOR = Setting(
    "compilation_config",
    {"inductor_compile_config": {"deterministic": True}},
    reason="Inductor times several reduction kernels at each boot, and the winner varies.",
    cost="Compiled reductions may not be the fastest ones.",
    source=f"{_FILE}tests/v1/e2e/spec_decode/test_sharded_sampling.py",
)
NO_FLASHINFER_AUTOTUNE = Setting(
    "enable_flashinfer_autotune",
    False,
    reason="FlashInfer picks kernels by timing them, so two boots can pick differently.",
    cost="FlashInfer runs its default kernels, which may be slower.",
    source=f"{_FILE}tests/v1/e2e/spec_decode/test_sharded_sampling.py",
)
NO_SKINNY_GEMM = Setting(
    "VLLM_ROCM_USE_SKINNY_GEMM",
    "0",
    reason="ROCm's matrix kernels for very small batches have varied from run to run. "
    "vLLM's own presets no longer turn them off.",
    cost="Slower decoding of small batches.",
    source=f"{_PULL}34599",
    env=True,
)
BATCH_INVARIANT = Setting(
    "VLLM_BATCH_INVARIANT",
    "1",
    reason="vLLM switches to kernels that give a row the same result in any batch.",
    cost="Slower kernels, but batching stays on. Not every model or device supports it.",
    source=f"{_FILE}docs/features/batch_invariance.md",
    env=True,
)
TRITON_ATTENTION = Setting(
    "attention_backend",
    "TRITON_ATTN",
    reason="Left to choose, two engines can select different attention kernels.",
    cost="Another backend may be faster. MLA models need one of their own.",
    source=f"{_PULL}44468",
)
FLASH_ATTENTION = replace(
    TRITON_ATTENTION,
    value="FLASH_ATTN",
    cost="Text only: on XPU, a model whose image tokens attend both ways, such as Gemma 3, "
    "gets images wrong.",
    source=f"{_FILE}tests/v1/sample/test_logprobs.py",
)
INVARIANT_ATTENTION = replace(
    TRITON_ATTENTION,
    reason="Only some attention backends are batch-invariant. This one also takes float32.",
    source=f"{_FILE}tests/v1/determinism/utils.py",
)
NO_TF32 = Setting(
    "TRITON_F32_DEFAULT",
    "ieee",
    reason="From Ampere on, on MI300 and on Intel, Triton's attention rounds float32 to TF32's "
    "10 bits, which magnifies any small difference.",
    cost="Slower attention in float32. 16-bit types are not affected.",
    source=f"{_FILE}tests/models/multimodal/generation/test_mm_prefix_lm.py",
    env=True,
)

_INVARIANT_MODE = (BATCH_INVARIANT, INVARIANT_ATTENTION, NO_TF32)
_SAME_SHAPES = (ONE_SEQUENCE, NO_PREFIX_CACHE, FIXED_CHUNKS)

# Every platform accepts these, so a search tries them even where nobody has seen them matter.
PORTABLE = (*_SAME_SHAPES, SYNC_SCHEDULING, EAGER)

# In each profile the likeliest cure comes first: a search tries them in this order.
# "logprobs" equals GPU_DETERMINISM_KWARGS in vLLM's tests/v1/sample/test_logprobs.py.
LEVELS_BY_PLATFORM: dict[str, dict[str, tuple[Setting, ...]]] = {
    "cpu": {"minimal": (), "logprobs": (), "strict": _SAME_SHAPES},
    "cuda": {
        "minimal": (),
        "logprobs": (),
        "strict": (
            *_SAME_SHAPES,
            NO_FLASHINFER_AUTOTUNE,
            DETERMINISTIC_INDUCTOR,
            SYNC_SCHEDULING,
            NO_TF32,
        ),
        "batch-invariant": _INVARIANT_MODE,
    },
    "rocm": {
        "minimal": (ONE_SEQUENCE,),
        "logprobs": (ONE_SEQUENCE, TRITON_ATTENTION),
        "strict": (
            *_SAME_SHAPES,
            TRITON_ATTENTION,
            NO_SKINNY_GEMM,
            SYNC_SCHEDULING,
            EAGER,
            NO_TF32,
        ),
        "batch-invariant": _INVARIANT_MODE,
    },
    "xpu": {
        "minimal": (),
        "logprobs": (ONE_SEQUENCE, FLASH_ATTENTION),
        # No backend: vLLM takes FLASH_ATTN here unless the model or its type needs another.
        "strict": (*_SAME_SHAPES, SYNC_SCHEDULING, NO_TF32),
        "batch-invariant": _INVARIANT_MODE,
    },
}
