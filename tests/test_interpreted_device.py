"""The emulated device, through torch alone.

The cases use the device, so they need a process of their own. They share it to import torch once.
"""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.engine, pytest.mark.interpreted]


def test_the_device_behaves_as_a_gpu_does():
    cases = Path(__file__).with_name("interpreted_device_cases.py")
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", cases], check=True
    )
