from pathlib import Path

from interpreted_vllm._versions import TRITON, VLLM

README = (Path(__file__).parents[1] / "README.md").read_text("utf-8")


def test_it_names_the_releases_that_the_command_accepts():
    assert f"| vLLM, from PyPI | {VLLM[0]} to {VLLM[-1]} |" in README
    assert f"| Triton | {TRITON[0]} to {TRITON[-1]} |" in README
