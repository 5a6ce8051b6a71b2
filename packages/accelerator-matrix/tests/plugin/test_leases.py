"""Leases between real pytest processes."""

import json
import signal
import socket

import pytest
from filelock import FileLock

from accelerator_matrix import DeviceLease, _devices
from accelerator_matrix._devices import Device
from accelerator_matrix._leases import broker
from accelerator_matrix._leases.policy import LeaseError, Memory, NeverFits, Request

XDIST = ("-p", "xdist")

ONE_LEASE = "import pytest\n@pytest.mark.device_memory(gib=0.01)\ndef test_it(): pass"

HOLDER = """
import pytest
from helpers import note, wait_for

@pytest.mark.device_memory(gib=0.2)
def test_holder():
    note("holding")
    wait_for("release")
    note("released")
"""

# Two 8 GiB devices behind the user's mask. The code that masks them is the real one.
STAND_IN = """
import importlib, os
from accelerator_matrix._vendors import Device

name = os.environ["VENDOR"]
vendor = importlib.import_module(f"accelerator_matrix._vendors.{name}")
free = int(os.environ.get("FREE_GIB", 8)) * 2**30
vendor.absence = lambda: None
vendor.devices = lambda: [Device(name, id, "stand-in", 8 * 2**30, free) for id in "12"]
vendor.process_memory = lambda device: None
"""


def test_a_second_run_waits_says_for_whom_and_does_not_time_out(project):
    project.write(
        conftest="from accelerator_matrix._leases import broker; broker.FIRST_NOTICE_SECONDS = 2.5",
        test_holder=HOLDER,
        test_waiter="""
        import os, pytest

        @pytest.mark.timeout(2)
        @pytest.mark.device_memory(gib=0.2)
        def test_waiter():
            assert os.path.exists("released")
        """,
        test_small="import pytest\n@pytest.mark.device_memory(gib=0.05)\ndef test_small(): pass",
    )
    cap = "--device-memory-gib=0.3"
    holder = project.start(cap, "test_holder.py")
    project.pids("holding")
    waiter = project.start(cap, "test_waiter.py", "-p", "timeout", *XDIST, "-n1")
    notice = f"0.2 GiB held by test_holder.py::test_holder (pytest pid {holder.process.pid})"
    project.wait_until(lambda: notice in waiter.output)

    assert project.run(cap, "test_small.py").status == 0
    (project.path / "release").touch()
    assert holder.wait().status == waiter.wait().status == 0
    assert project.claims() == []
    assert not list(project.ledger.glob("*.owner"))


def test_a_suspended_waiter_does_not_hold_up_the_others(project):
    project.write(
        conftest="from accelerator_matrix._leases import broker\n"
        "broker._HEARTBEAT_SECONDS, broker._SUSPENDED_SECONDS = 0.1, 1",
        test_holder=HOLDER,
        test_next="import pytest\n@pytest.mark.device_memory(gib=0.2)\ndef test_next(): pass",
    )
    cap = "--device-memory-gib=0.2"
    project.start(cap, "test_holder.py")
    project.pids("holding")
    suspended = project.start(cap, "test_next.py")
    project.wait_until(lambda: len(project.claims()) == 2)
    with FileLock(project.ledger / "ledger.lock"):
        suspended.process.send_signal(signal.SIGSTOP)
    (project.path / "release").touch()
    assert project.run(cap, "test_next.py").status == 0
    suspended.process.send_signal(signal.SIGCONT)
    assert suspended.wait().status == 0


@pytest.mark.parametrize(
    ("option", "outcome"), [("-q", "skipped"), ("--strict-device-memory", "failed")]
)
def test_a_request_that_can_never_fit_gives_both_numbers(project, option, outcome):
    project.write(
        test_it="""
        import pytest

        @pytest.mark.device_memory(gib=1.5)
        def test_large(): pass

        @pytest.mark.device_memory(gib=0.1, devices=2)
        def test_many(): pass

        @pytest.mark.skip(reason="mine")
        @pytest.mark.device_memory(gib=1.5)
        def test_skipped_anyway(): pass
        """
    )
    run = project.run("--device-memory-gib=1", option)
    assert list(run.outcomes.values()) == [outcome, outcome, "skipped"]
    assert "needs 1.5 GiB; the capacity is 1 GiB (--device-memory-gib)" in run.text["test_large"]
    assert "needs 2 cpu devices; 1 visible" in run.text["test_many"]
    assert "mine" in run.text["test_skipped_anyway"]


@pytest.mark.parametrize(
    ("vendor", "start_method", "variables"),
    [
        ("cuda", "fork", ["CUDA_VISIBLE_DEVICES"]),
        ("rocm", "forkserver", ["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"]),
        ("xpu", "spawn", ["ZE_AFFINITY_MASK"]),
    ],
)
def test_each_test_sees_only_its_own_devices(project, vendor, start_method, variables):
    project.write(
        stand_in=STAND_IN,
        test_it=f"""
        import os, pytest
        from helpers import note, wait_for

        def mask():
            [value] = {{os.environ[name] for name in {variables}}}
            return value

        @pytest.mark.parametrize(("me", "other"), ["ab", "ba"])
        @pytest.mark.device_memory(gib=6)
        def test_side_by_side(device_lease, me, other):
            assert device_lease.devices == (mask(),)
            note(me, mask(), device_lease.port)
            wait_for(other)

        @pytest.mark.device_memory(gib=6, devices=2)
        def test_both(device_lease):
            assert (mask(), device_lease.devices) == ("1,2", ("1", "2"))
            assert "VLLM_CPU_KVCACHE_SPACE" not in os.environ

        def test_the_worker_keeps_the_users_mask():
            assert mask() == "1,2"
        """,
    )
    lane = (f"--accelerator={vendor}", f"--start-method={start_method}", "-p", "stand_in")
    env = {"VENDOR": vendor, "VLLM_CPU_KVCACHE_SPACE": "9", **dict.fromkeys(variables, "1,2")}
    project.write(
        conftest="""
        def pytest_xdist_make_scheduler(config, log):
            from xdist.scheduler import LoadGroupScheduling
            return LoadGroupScheduling(config, log)  # Deals the first tests one to a worker.
        """
    )
    run = project.run(*lane, *XDIST, "-n2", **env)
    assert list(run.outcomes.values()) == ["passed"] * 4
    (device_a, port_a), (device_b, port_b) = project.pids("a"), project.pids("b")
    assert ({device_a, device_b}, port_a != port_b) == ({1, 2}, True)


def test_memory_that_other_programs_use_is_not_leased(project):
    project.write(
        stand_in=STAND_IN,
        test_it="""
        import pytest

        @pytest.mark.device_memory(gib=4)
        def test_blocked(): pass

        @pytest.mark.device_memory(gib=3)
        def test_fits(): pass
        """,
    )
    options = ("--accelerator=cuda", "-p", "stand_in", "-o", "device_wait_timeout=0.1")
    run = project.run(*options, VENDOR="cuda", FREE_GIB="3")
    assert run.outcomes == {"test_blocked": "failed", "test_fits": "passed"}
    for phrase in ("device_wait_timeout", "capacity 8 GiB, 3 GiB free", "other programs"):
        assert phrase in run.text["test_blocked"]


def test_a_gpu_that_allocates_from_the_host_shares_it_with_the_cpu_lane(project):
    project.write(
        conftest="""
        import ctypes
        from pathlib import Path
        import pynvml
        from accelerator_matrix import _vendors
        from accelerator_matrix._leases import broker
        from accelerator_matrix._vendors import cuda
        from helpers import note

        # A Jetson with 1 GiB. Processes are real, and its driver gives each 0.25 GiB.
        _vendors.ROOT = Path("machine").absolute()
        pynvml.nvmlLib, pynvml.CDLL = None, lambda name: ctypes.CDLL("no-driver.so")
        _vendors.cpu.system_path = lambda p: Path(p) if p == "/proc" else _vendors.system_path(p)
        cuda.process_memory = lambda device: {int(p.name[3:]): 2**28 for p in Path().glob("pid*")}
        broker.FIRST_NOTICE_SECONDS = 0
        sample = broker.Holding.sample

        def sample_and_tell(self):
            is_due = any(Path().glob("pid*"))
            sample(self)
            is_due and note("sampled")

        broker.Holding.sample = sample_and_tell
        """,
        test_gpu="""
        import os, pytest
        from helpers import wait_for

        @pytest.mark.device_memory(gib=0.9)
        def test_gpu(device_lease):
            assert (device_lease.devices, os.environ["CUDA_VISIBLE_DEVICES"]) == (("0",), "0")
            assert os.path.exists("released")
            open(f"pid{os.getpid()}", "w").close()
            wait_for("sampled")
        """,
        test_holder=HOLDER,
    )
    for folder in ("etc", "proc"):
        (project.path / "machine" / folder).mkdir(parents=True)
    (project.path / "machine/etc/nv_tegra_release").touch()
    (project.path / "machine/proc/meminfo").write_text("MemTotal: 1048576\nMemAvailable: 1048576")
    holder = project.start("test_holder.py")
    project.pids("holding")
    gpu = project.start("--accelerator=cuda", "test_gpu.py", "-s", CUDA_VISIBLE_DEVICES="0")
    project.wait_until(lambda: "0.2 GiB held by test_holder.py" in gpu.output)
    assert "cuda:0: capacity 1 GiB, allocates from cpu:0" in gpu.output
    (project.path / "release").touch()
    assert holder.wait().status == gpu.wait().status == 0
    # The driver's figure, and the process's own memory on top.
    assert 2**28 < gpu.properties["test_gpu"]["device_memory_peak_bytes"] < 2**29


def test_the_broker_counts_both_kinds_of_use_of_the_hosts_memory(monkeypatch):
    host = Device("cpu", "0", "host", 10, 5)
    gpus = [Device("rocm", id, "APU", 8, 8, host=host) for id in "01"]
    monkeypatch.setattr(_devices, "visible_devices", lambda accelerator: gpus)
    monkeypatch.setattr(_devices, "process_memory", lambda d: {7: 1 if d is host else 2})
    monkeypatch.setattr(broker._process_tree, "mark_of", lambda pid: pid)
    shared = broker.Broker("rocm", None, 1)
    assert shared._measure()["cpu:0"] == Memory(5, {7: 1 + 2 + 2})
    assert shared._limits(Request(5, devices=2)) == {"rocm:0": 8, "rocm:1": 8, "cpu:0": 10}
    with pytest.raises(NeverFits, match="of the host memory that the devices share"):
        shared._limits(Request(6, devices=2))


def test_memory_that_a_holder_uses_is_not_counted_twice(project):
    project.write(
        conftest="""
        import dataclasses, os
        from accelerator_matrix._vendors import cpu
        [real] = cpu.devices()

        def devices():
            "1.1 GiB that only this project's tests draw on. Their use is measured for real."
            holder = int(open("pid").read()) if os.path.exists("pid") else None
            used = cpu.process_memory(real).get(holder, 0)
            total = int(1.1 * 2**30)
            return [dataclasses.replace(real, total_bytes=total, free_bytes=total - used)]

        cpu.devices = devices
        """,
        test_holder="""
        import os, pytest
        from helpers import note, wait_for

        @pytest.mark.device_memory(gib=0.5)
        def test_holder():
            block = b"x" * 2**28
            note("pid", os.getpid())
            wait_for("release")
        """,
        test_next="""
        import pytest
        from helpers import note

        @pytest.mark.device_memory(gib=0.5)
        def test_next():
            note("release")
        """,
    )
    holder = project.start("test_holder.py")
    project.pids("pid")
    assert project.run("test_next.py").status == holder.wait().status == 0


def test_peak_use_of_the_whole_tree_is_set_against_the_declared_size(project):
    project.write(
        conftest="""
        from accelerator_matrix._leases.broker import Holding
        from helpers import note
        sample = Holding.sample

        def sample_and_tell(self):
            sample(self)
            if (self.peak_bytes or 0) > 2**27:
                note("sampled")

        Holding.sample = sample_and_tell
        """,
        test_it="""
        import subprocess, sys, pytest

        @pytest.mark.device_memory(gib=0.1)
        def test_in_a_child():
            script = "from helpers import wait_for; block = b'x' * 2**27; wait_for('sampled')"
            subprocess.run([sys.executable, "-c", script], check=True)

        @pytest.mark.device_memory(gib=0.5)
        def test_spike():
            b"x" * int(2**27)
        """,
    )
    run = project.run("--start-method=fork")
    for name in ("test_in_a_child", "test_spike"):
        assert 2**27 < run.properties[name]["device_memory_peak_bytes"] < 2**28
    over, within = run.output.partition("against declared size")[2].splitlines()[1:3]
    assert over.endswith(" GiB of 0.1 GiB   test_it.py::test_in_a_child  OVER: raise gib")
    assert within.endswith(" GiB of 0.5 GiB   test_it.py::test_spike")


def test_a_port_that_is_leased_or_in_use_is_passed_over(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        monkeypatch.setattr(broker, "_PORTS", [port] * 200)
        with pytest.raises(LeaseError, match="no free port"):
            broker._free_port(set())
    with pytest.raises(LeaseError, match="no free port"):
        broker._free_port({port})


@pytest.mark.parametrize(("accelerator", "cache_gib"), [("cpu", 0.5), ("cuda", 1)])
def test_vllm_arguments_stay_within_the_lease(accelerator, cache_gib):
    lease = DeviceLease(accelerator, ("0",), 4, 20001, 80 * 2**30)
    assert lease.vllm_kwargs == {
        "kv_cache_memory_bytes": cache_gib * 2**30,
        "gpu_memory_utilization": 0.04,
    }
    assert lease.vllm_args == [
        f"--kv-cache-memory-bytes={int(cache_gib * 2**30)}",
        "--gpu-memory-utilization=0.04",
        "--port=20001",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [(json.dumps({"format_version": 2}), "has format version 2"), ("{", "is damaged")],
)
def test_a_ledger_that_cannot_be_read_is_left_alone(project, content, message):
    project.write(test_it=ONE_LEASE)
    project.ledger.mkdir()
    (project.ledger / "ledger.json").write_text(content)
    assert message in project.run().text["test_it"]
    assert (project.ledger / "ledger.json").read_text() == content


def test_a_ledger_that_cannot_be_written_names_the_variable(project):
    project.write(test_it=ONE_LEASE)
    project.ledger.touch()
    assert "Set ACCELERATOR_MATRIX_LEDGER" in project.run().text["test_it"]


@pytest.mark.parametrize(("cap", "workers"), [("0.01", "1 worker "), ("0.6", "2 workers")])
def test_n_auto_takes_memory_into_account(project, cap, workers):
    project.write(
        conftest="def pytest_xdist_auto_num_workers(): return 64", test_it="def test_it(): pass"
    )
    options = (f"--device-memory-gib={cap}", "-o", "device_memory_per_worker=0.26")
    assert workers in project.run(*XDIST, "-nauto", *options).output
