"""Fakes in `vllm.general_plugins`, where vLLM swallows errors and obeys an allow-list."""

import os
from pathlib import Path

import pytest

from testbed.forcing import engine

GROUP = "vllm.general_plugins"


def register():
    Path(os.environ["REGISTERED_IN"], str(os.getpid())).touch()


@pytest.mark.engine
@pytest.mark.device_memory(gib=2)
def test_receipts_say_what_vllm_did_with_each_plugin(
    tiny_model, device_lease, fake_entry_points, monkeypatch, tmp_path
):
    monkeypatch.setenv("REGISTERED_IN", str(tmp_path))
    monkeypatch.setenv("VLLM_PLUGINS", "working,broken,hidden")
    working = fake_entry_points.add(GROUP, "working", register)
    broken = fake_entry_points.add_failing(GROUP, "broken", ImportError("no module named kernels"))
    unlisted = fake_entry_points.add(GROUP, "unlisted", register)
    hidden = fake_entry_points.add(GROUP, "hidden", register)
    fake_entry_points.hide(GROUP, "hidden")

    with engine(tiny_model.target, device_lease, spawned=True):
        pass

    working.assert_loaded(in_child=True)
    assert {int(file.name) for file in tmp_path.iterdir()} == {load.pid for load in working.loads}
    with pytest.raises(AssertionError, match=r"(?s)failed on import.*no module named kernels"):
        broken.assert_loaded(in_child=True)
    with pytest.raises(AssertionError, match=r"(?s)listed but not loaded.*VLLM_PLUGINS='working,"):
        unlisted.assert_loaded(in_child=True)
    assert hidden.loads == []
