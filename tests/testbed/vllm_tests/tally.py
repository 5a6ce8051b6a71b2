"""Sort the outcomes by cause, and count those that the real GPU would have run."""

import os
import re
from collections import Counter
from pathlib import Path

PASSED, FAILED = "passed", "failed"
SKIPPED_THERE = "skipped on the real GPU too"
ONLY_A_REFERENCE = "about a compiled operation alone"
# What vLLM's images and requirements have for the GPU, and what the emulator lacks or hides.
LIBRARIES = {
    "rocm": "aiter|flash.?attn|flydsl|helion|quark|tilelang|gluon|triton.kernels",
    "cuda": "cute.?dsl|cutlass'|deep.?gemm|flash.?infer|flash.?mla|helion|humming|quack|tilelang"
    "|gluon|triton.kernels|cumem",
    "xpu": "vllm.xpu.kernels",
}
OTHER_HARDWARE = {
    "rocm": r"gfx(?!9\b|94)\d|rdna|mi35|cdna ?4|cuda.only|vllm_flash_attn|cutlass"
    r"|sm ?_?\d\d|nvidia|hopper|blackwell",
    "cuda": r"rocm|gfx|sm ?_?1\d\d|flydsl|blackwell|capability (of )?(>= ?)?1\d",
    "xpu": "rocm|cuda|gfx",
}


def cause_of(test: str, record: dict, accelerator: str) -> str:
    outcome, reason = record["outcome"], record["reason"]
    is_missing = "support vLLM's compiled operation" in reason
    # A layer or a runner that calls an operation also has Python of its own to be tested.
    is_kernel_test = test.startswith("tests/kernels/") and not record.get("launches")
    if is_kernel_test and outcome != FAILED and (is_missing or record.get("references")):
        return ONLY_A_REFERENCE
    if outcome == PASSED:
        return PASSED
    if "torch.compile" in reason and "interpreted-vllm" in reason:
        return "needs torch.compile"
    if "interpreted-vllm does not support" in reason and "the library" not in reason:
        return "a compiled operation without a reference" if is_missing else "refused by name"
    if outcome == "skipped" and re.search(OTHER_HARDWARE[accelerator], reason, re.IGNORECASE):
        return SKIPPED_THERE
    if re.search(
        LIBRARIES[accelerator] + "|No module named|could not import|the library", reason, re.I
    ):
        return "needs a library that is absent"
    if "ConnectionError" in reason:
        return "needs the network"
    if re.search("out of memory|GB of|GiB|Timeout", reason):
        return "too large or too slow"
    return SKIPPED_THERE if outcome == "skipped" else FAILED


def print_report(results: dict[str, dict[str, dict]], output: Path) -> int:
    """Returns 1 if a test failed for no known cause."""
    accelerator = re.search(r"accelerator=(\w+)", os.environ["INTERPRETED_VLLM"])[1]
    rows = Counter(
        (cause_of(test, record, accelerator), file, record["reason"][:110])
        for file, records in results.items()
        for test, record in records.items()
    )
    totals = Counter(cause for cause, _, _ in rows.elements())
    for cause, total in totals.most_common():
        print(f"\n{cause}: {total}")
        for (its_cause, file, reason), count in rows.items():
            if its_cause == cause != PASSED:
                print(f"  {count:3} {file}: {reason}".removesuffix(": "))
    counted = totals.total() - totals[SKIPPED_THERE] - totals[ONLY_A_REFERENCE]
    share = f" ({totals[PASSED] / counted:.0%})" if counted else ""
    print(f"\n{totals[PASSED]} of the {counted} tests that count passed{share}. Logs: {output}")
    return int(totals[FAILED] > 0)
