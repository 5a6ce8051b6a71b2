"""The emulated device, through torch alone.

The cases use the device, so they need a process of their own. They share it to import torch once.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from accelerator_matrix._devices import absence

pytestmark = pytest.mark.engine


def test_the_device_behaves_as_a_gpu_does(lane):
    if not os.environ.get("INTERPRETED_VLLM") and (lane.accelerator != "cuda" or absence("cuda")):
        pytest.skip("needs an emulated GPU, or one of NVIDIA's")
    cases = Path(__file__).with_name("interpreted_device_cases.py")
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", cases], check=True
    )
