"""The plugin under the variable that `interpreted-vllm run` sets."""

import xml.etree.ElementTree as ET

import pytest

from accelerator_matrix._devices import DeviceQueryError, detect_accelerator

MI300X = {"INTERPRETED_VLLM": "gpu=mi300x,accelerator=rocm,gib=0.5,later=key"}
# This environment need not have vLLM.
SEES = r"(vLLM \S+|the run) sees"


def says(run, pattern):
    pytest.LineMatcher(run.output.splitlines()).re_match_lines([pattern])


def test_a_device_test_leases_the_emulated_gpu_and_the_hosts_memory(project, method):
    project.write(
        test_it="""
        import json, pytest

        @pytest.mark.accelerator("rocm")
        @pytest.mark.device_memory(gib=0.25)
        def test_lease(lane, device_lease):
            assert (lane.accelerator, lane.emulated) == ("rocm", True)
            assert (device_lease.accelerator, device_lease.devices) == ("rocm", ("0",))
            assert device_lease.vllm_kwargs == {
                "kv_cache_memory_bytes": 2**25, "gpu_memory_utilization": 0.4
            }
            [claim] = json.load(open("ledger/ledger.json"))["claims"]
            assert claim["granted"] == ["emulated-rocm:0", "cpu:0"]
            b"x" * (2**26 + len(claim))  # Gone before the parent's next sample.

        @pytest.mark.device_memory(gib=0.6)
        def test_too_large(): pass
        """
    )
    run = project.run(method, "-q", "--junitxml=junit.xml", detect=True, **MI300X)
    assert run.outcomes == {"test_lease": "passed", "test_too_large": "skipped"}
    assert "the capacity is 0.5 GiB" in run.text["test_too_large"]
    assert run.properties["test_lease"]["device_memory_peak_bytes"] > 2**26
    says(run, rf"lane: rocm-\w+ \(emulated\), {SEES} an emulated mi300x$")
    found = ET.parse(project.path / "junit.xml").findall("testsuite/properties/property")
    properties = {element.get("name"): element.get("value") for element in found}
    assert (properties["emulated"], properties["emulated_gpu"]) == ("true", "mi300x")


@pytest.mark.parametrize(
    ("lane", "env", "sight"),
    [
        ("cuda", {}, "an emulated mi300x"),
        ("rocm", {"HIP_VISIBLE_DEVICES": "3"}, "no GPU: HIP_VISIBLE_DEVICES='3' hides"),
    ],
)
def test_the_header_claims_no_gpu_that_vllm_does_not_see(project, lane, env, sight):
    project.write(test_it="def test_it(): pass")
    run = project.run(f"--accelerator={lane}", "--emulate", **MI300X, **env)
    says(run, rf"lane: {lane}-fork \(emulated\), {SEES} {sight}")


def test_another_vendors_lane_is_a_usage_error(project):
    run = project.run("--accelerator=cuda", **MI300X)
    assert run.status == pytest.ExitCode.USAGE_ERROR
    assert "cuda: interpreted-vllm shows only an emulated mi300x" in run.output


def test_a_value_that_interpreted_vllm_did_not_write(monkeypatch):
    monkeypatch.setenv("INTERPRETED_VLLM", "yes")
    with pytest.raises(DeviceQueryError, match="INTERPRETED_VLLM='yes' describes no GPU"):
        detect_accelerator()
