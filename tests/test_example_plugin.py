"""examples/vllm-blocklist, away from the checkout, with the packages installed from git."""

import os
import shutil
import subprocess
import sys

import pytest

from accelerator_matrix._matrix.outcomes import read_reports
from testbed.engine import IN_PROCESS_ENV
from testbed.nox_runs import as_this_lane, run_nox
from testbed.snapshot import ROOT, snapshot_packages


# No lease here: the example's own engine test takes one, and would wait for this one.
@pytest.mark.engine
def test_the_example_passes_its_lane(tmp_path, tiny_model, lane):
    project, site = tmp_path / "project", tmp_path / "site"
    example = ROOT / "examples" / "vllm-blocklist"
    shutil.copytree(example, project, ignore=shutil.ignore_patterns(".*", "reports"))
    # Only what comes from git is installed, over this environment, so no network is needed.
    requirements = project / "requirements-test.txt"
    lines = requirements.read_text().splitlines(keepends=True)
    requirements.write_text("".join(line for line in lines if "git+" in line))
    install = ["pip", "install", "--offline", "--no-cache", "--no-deps", "--no-build-isolation"]
    subprocess.run(
        [sys.executable, "-m", "uv", *install, "--target", site, "-r", requirements, project],
        env=os.environ | {"TOOLS_URL": snapshot_packages(tmp_path / "tools")},
        cwd=project,
        check=True,
    )

    name = f"{lane.accelerator}-{'fork' if lane.start_method == 'fork' else 'spawn'}"
    env = {"PYTHONPATH": str(site), "BLOCKLIST_TEST_MODEL": tiny_model.target, **IN_PROCESS_ENV}
    done = run_nox(project, "-s", name, "--", as_this_lane(), **env)

    assert done.returncode == 0, done.stdout
    [outcomes] = read_reports(project.glob("reports/*.xml")).values()
    assert list(outcomes.values()) == ["passed"] * 3
