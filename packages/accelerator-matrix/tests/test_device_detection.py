"""Detection on stand-ins: NVML's C interface, the kernel's files and torch.xpu.

The layouts follow nvml.h, the kernel's amdgpu, amdkfd and cgroup interfaces, torch.xpu and
vllm-xpu-kernels.
"""

import ctypes
import itertools
import os
import struct
import subprocess
import sys
from types import SimpleNamespace

import pynvml
import pytest

from accelerator_matrix import _vendors
from accelerator_matrix._devices import (
    Device,
    DeviceQueryError,
    absence,
    detect_accelerator,
    process_memory,
    visibility_env,
    visible_devices,
)
from accelerator_matrix._matrix import doctor
from accelerator_matrix._vendors import cuda, rocm, xpu
from accelerator_matrix._vendors.emulated import GPUS

GIB = 2**30
WSL = "6.6.87.2-microsoft-standard-WSL2"


def ids(accelerator):
    return [device.id for device in visible_devices(accelerator)]


def doctor_says(*patterns):
    lines = list(doctor._devices(detect_accelerator()))
    pytest.LineMatcher(lines).fnmatch_lines(patterns, consecutive=True)


def apply(monkeypatch, variables):
    for name, value in variables.items():
        if value is None:
            monkeypatch.delenv(name, raising=False)
        else:
            monkeypatch.setenv(name, value)


@pytest.fixture
def write(tmp_path, monkeypatch):
    """A machine without accelerators, and the function that adds a file to it."""
    monkeypatch.setattr(_vendors, "ROOT", tmp_path)
    monkeypatch.setattr(pynvml, "CDLL", lambda name: ctypes.CDLL(f"{tmp_path}/no-driver.so"))
    monkeypatch.setattr(pynvml, "nvmlLib", None)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    apply(monkeypatch, dict.fromkeys([*rocm.MASKS, xpu.MASK]))

    def write(path, text=""):
        file = tmp_path / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{text}\n")
        return file

    write("/proc/meminfo", f"MemTotal: {64 * 2**20} kB\nMemAvailable:   {40 * 2**20} kB")
    return write


def test_a_machine_without_accelerators_is_cpu_and_says_why(write):
    assert detect_accelerator() == "cpu"
    assert absence("cpu") is None
    assert "no NVIDIA driver" in absence("cuda")
    assert cuda.driver_cuda_major() is None
    assert "/dev/kfd" in absence("rocm")
    assert "no discrete Intel GPU" in absence("xpu")
    assert ids("cuda") == ids("rocm") == ids("xpu") == []


def test_wsl_is_named_where_it_hides_the_gpu(write):
    write("/proc/sys/kernel/osrelease", WSL)
    assert "WSL" in absence("rocm")
    assert "WSL" in absence("xpu")


def test_an_unknown_accelerator_names_the_choices():
    with pytest.raises(ValueError, match="'tpu'; choose from cpu, cuda, rocm, xpu"):
        visible_devices("tpu")


def test_detection_imports_no_library_but_nvml():
    script = """
import sys
before = set(sys.modules)
from accelerator_matrix._devices import detect_accelerator, visible_devices
detect_accelerator(), visible_devices("cpu")
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert sorted(printed.split()) == ["accelerator_matrix", "pynvml"]


class TestHostMemory:
    def memory(self):
        [device] = visible_devices("cpu")
        return device.total_bytes / GIB, device.free_bytes / GIB

    def test_without_a_limit(self, write):
        write("/proc/self/cgroup", "0::/job")
        write("/sys/fs/cgroup/job/memory.max", "max")
        assert self.memory() == (64, 40)
        doctor_says("0: *", "* total: MemTotal in *", "* free:  MemAvailable in *")

    def test_the_tightest_ancestor_counts_and_page_cache_is_free(self, write):
        write("/proc/self/cgroup", "0::/pod/job")
        write("/sys/fs/cgroup/pod/job/memory.max", 32 * GIB)
        write("/sys/fs/cgroup/pod/job/memory.current", GIB)
        write("/sys/fs/cgroup/pod/memory.max", 16 * GIB)
        write("/sys/fs/cgroup/pod/memory.current", 10 * GIB)
        write("/sys/fs/cgroup/pod/memory.stat", f"active_file {GIB}\ninactive_file {3 * GIB}")
        assert self.memory() == (16, 10)
        doctor_says("* total: */pod/memory.max", "* free:  */pod/memory.max, less the group's use")

    def test_version_1_in_a_container_that_sees_only_its_own_group(self, write):
        write("/proc/self/cgroup", "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc")
        write("/sys/fs/cgroup/memory/memory.limit_in_bytes", 8 * GIB)
        write("/sys/fs/cgroup/memory/memory.usage_in_bytes", 3 * GIB)
        write("/sys/fs/cgroup/memory/memory.stat", f"total_inactive_file {GIB}")
        assert self.memory() == (8, 6)

    def test_real_process_memory_grows_with_an_allocation(self):
        [device] = visible_devices("cpu")
        before = process_memory(device)[os.getpid()]
        block = b"x" * 2**26
        assert process_memory(device)[os.getpid()] - before > 0.9 * len(block)


@pytest.fixture
def nvml(write, monkeypatch):
    """C callbacks, so arguments cross the same boundary as with the real library."""
    cards = [
        ("GPU-aa11-0", "NVIDIA H100", 80, 70),
        ("GPU-aa22-1", "NVIDIA L4", 24, 23),
        ("GPU-bb33-2", "NVIDIA L4", 24, 2),
        ("MIG-cc44-3", "NVIDIA H100 MIG 1g.10gb", 10, 9),
        ("MIG-dd55-4", "NVIDIA H100 MIG 1c.3g.40gb", 40, 38),
        ("MIG-ee66-5", "NVIDIA H100 MIG 2c.3g.40gb", 40, 38),
    ]
    gpu_instances = {3: 9, 4: 2, 5: 2}
    state = SimpleNamespace(open=0, init_status=0, processes=[(41, GIB), (42, 3 * GIB)])
    # `mig` has the instances that can be seen on each GPU in MIG mode, by their index on it.
    vars(state).update(cards=cards, count=3, mig={}, memory_status=0, forbidden=())
    pointer, uint, base = ctypes.c_void_p, ctypes.c_uint, 2**40

    def put(address, layout, *values):
        data = struct.pack(layout, *values)
        ctypes.memmove(address, data, len(data))
        return 0 if state.open else 1

    def init(flags):
        state.open += not state.init_status
        return state.init_status

    def shutdown():
        state.open -= 1
        return 0

    def text(column):
        return lambda card, out, size: put(out, f"{size}s", cards[card - base][column].encode())

    def by_index(index, out):
        return 4 if index in state.forbidden else put(out, "P", base + index)

    def by_uuid(uuid, out):
        known = [card[0].encode() for card in cards]
        uuid = {b"MIG-GPU-aa11-0/9/0": b"MIG-cc44-3"}.get(uuid, uuid)
        return put(out, "P", base + known.index(uuid)) if uuid in known else 6

    def mig_mode(card, current, pending):
        if "H100" not in cards[card - base][1]:
            return 3
        return put(current, "I", card - base in state.mig) or put(pending, "I", 0)

    def instance(card, index, out):
        found = state.mig[card - base].get(index)
        return put(out, "P", base + found) if found else 6

    def memory(card, out):
        if status := 4 if card - base in state.mig else state.memory_status:
            return status
        total, free = (gib * GIB for gib in cards[card - base][2:])
        return put(out, "QQQ", total, free, total - free)

    def processes(card, count, table):
        if not table:
            return put(count, "I", len(state.processes)) or pynvml.NVML_ERROR_INSUFFICIENT_SIZE
        size = ctypes.sizeof(pynvml.c_nvmlProcessInfo_v3_t)
        for row, (pid, used) in enumerate(state.processes):
            put(table + size * row, "IQII", pid, used, 0, 0)
        return put(count, "I", len(state.processes))

    def function(body, *arguments):
        return ctypes.CFUNCTYPE(ctypes.c_int, *arguments)(body)

    library = SimpleNamespace(
        nvmlInitWithFlags=function(init, uint),
        nvmlShutdown=function(shutdown),
        nvmlSystemGetCudaDriverVersion_v2=function(lambda out: put(out, "i", 12090), pointer),
        nvmlDeviceGetCount_v2=function(lambda out: put(out, "I", state.count), pointer),
        nvmlDeviceGetMigMode=function(mig_mode, pointer, pointer, pointer),
        nvmlDeviceGetMaxMigDeviceCount=function(lambda _, out: put(out, "I", 7), pointer, pointer),
        nvmlDeviceGetMigDeviceHandleByIndex=function(instance, pointer, uint, pointer),
        nvmlDeviceGetGpuInstanceId=function(
            lambda card, out: put(out, "I", gpu_instances[card - base]), pointer, pointer
        ),
        nvmlDeviceGetHandleByIndex_v2=function(by_index, uint, pointer),
        nvmlDeviceGetHandleByUUID=function(by_uuid, ctypes.c_char_p, pointer),
        nvmlDeviceGetUUID=function(text(0), pointer, pointer, uint),
        nvmlDeviceGetName=function(text(1), pointer, pointer, uint),
        nvmlDeviceGetMemoryInfo=function(memory, pointer, pointer),
        nvmlDeviceGetComputeRunningProcesses_v3=function(processes, pointer, pointer, pointer),
    )
    monkeypatch.setattr(pynvml, "CDLL", lambda name: library)
    yield state
    assert state.open == 0


class TestCuda:
    def test_the_drivers_cuda_version(self, nvml):
        assert cuda.driver_cuda_major() == 12

    def test_devices(self, nvml):
        assert detect_accelerator() == "cuda"
        assert visible_devices("cuda")[:2] == [
            Device("cuda", "0", "NVIDIA H100", 80 * GIB, 70 * GIB),
            Device("cuda", "1", "NVIDIA L4", 24 * GIB, 23 * GIB),
        ]

    @pytest.mark.parametrize(
        ("mask", "expected"),
        [
            ("2, 0", ["2", "0"]),
            ("0,2,-1,1", ["0", "2"]),
            ("1,7,0", ["1"]),
            ("GPU-bb33-2,GPU-aa2", ["2", "1"]),
            ("GPU-aa", []),
            ("", []),
        ],
    )
    def test_mask(self, nvml, monkeypatch, mask, expected):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", mask)
        assert ids("cuda") == expected

    def test_a_mask_that_hides_everything_is_named(self, nvml, monkeypatch):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
        assert absence("cuda") == "CUDA_VISIBLE_DEVICES='-1' selects no NVIDIA GPU"
        assert detect_accelerator() == "cpu"

    def test_a_library_without_its_kernel_module(self, nvml):
        nvml.init_status = 9
        assert absence("cuda") == "NVML failed: Driver Not Loaded"

    def test_narrowing_stays_within_the_users_mask(self, nvml, monkeypatch):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-aa22,GPU-bb33")
        assert visibility_env(visible_devices("cuda")[1:]) == {
            "CUDA_VISIBLE_DEVICES": "2",
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        }

    def test_a_gpu_that_may_not_be_opened_hides_no_other(self, nvml, monkeypatch):
        nvml.forbidden = {0}
        assert ids("cuda") == ["1", "2"]
        monkeypatch.setenv(cuda.MASK, "1")  # CUDA counts only those that it can open.
        [device] = visible_devices("cuda")
        assert (device.id, device.free_bytes) == ("2", 2 * GIB)
        assert visibility_env([device])[cuda.MASK] == "GPU-bb33-2"
        monkeypatch.delenv(cuda.MASK)
        nvml.forbidden = {0, 1, 2}
        assert "no NVIDIA GPU that this user may open" in absence("cuda")

    def test_process_memory(self, nvml):
        device = visible_devices("cuda")[0]
        assert process_memory(device) == {41: GIB, 42: 3 * GIB}
        nvml.processes = [(41, 2**64 - 1)]
        assert process_memory(device) is None


class TestEmulated:
    @pytest.fixture
    def emulate(self, nvml, monkeypatch):
        """On a machine that has real NVIDIA GPUs."""
        return lambda name: monkeypatch.setenv(
            "INTERPRETED_VLLM", f"gpu={GPUS[name]},accelerator={name},gib=8"
        )

    @pytest.mark.parametrize("accelerator", GPUS)
    def test_it_is_the_only_gpu(self, emulate, accelerator):
        emulate(accelerator)
        assert [name for name in GPUS if not absence(name)] == [accelerator]
        doctor_says(f"0: emulated {GPUS[accelerator]}, 8.0 of 8.0 GiB free, shared with the host")
        assert f"the {GPUS[accelerator]} is emulated" in "".join(doctor.diagnose())

    def test_the_control_group_limits_it(self, emulate, write):
        emulate("cuda")
        write("/proc/self/cgroup", "0::/")
        write("/sys/fs/cgroup/memory.max", 3 * GIB)
        doctor_says("0: emulated h100, 3.0 of 8.0 GiB free*")

    @pytest.mark.parametrize(
        ("accelerator", "masks", "expected"),
        [
            ("cuda", {"CUDA_VISIBLE_DEVICES": "0", "HIP_VISIBLE_DEVICES": ""}, ["0"]),
            ("cuda", {"CUDA_VISIBLE_DEVICES": ""}, []),
            ("rocm", {"CUDA_VISIBLE_DEVICES": "1"}, []),
            ("rocm", {"CUDA_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "0"}, ["0"]),
            ("xpu", {"ZE_AFFINITY_MASK": ""}, ["0"]),
            ("xpu", {"ZE_AFFINITY_MASK": "1"}, []),
        ],
    )
    def test_mask(self, emulate, monkeypatch, accelerator, masks, expected):
        emulate(accelerator)
        apply(monkeypatch, masks)
        assert ids(accelerator) == expected


class TestMig:
    def test_a_container_with_one_instance_and_no_mask(self, nvml):
        nvml.count, nvml.mig = 1, {0: {2: 3}}
        devices = visible_devices("cuda")
        assert devices == [Device("cuda", "MIG-cc44-3", nvml.cards[3][1], 10 * GIB, 9 * GIB)]
        assert visibility_env(devices)[cuda.MASK] == "MIG-cc44-3"
        assert process_memory(devices[0]) == {41: GIB, 42: 3 * GIB}
        doctor_says("MIG-cc44-3: *, 9.0 of 10.0 GiB free", "* total: NVML, for the MIG instance")

    @pytest.mark.parametrize(
        ("mask", "expected"),
        [
            (None, ["MIG-cc44-3", "1", "2"]),
            ("0", ["MIG-cc44-3"]),
            ("MIG-dd55-4,MIG-cc", ["MIG-dd55-4", "MIG-cc44-3"]),
            ("MIG-GPU-aa11-0/9/0", ["MIG-cc44-3"]),
            ("MIG-ee66-5,MIG-dd55-4", ["MIG-ee66-5"]),
            ("MIG-cc44-3,MIG-unknown,MIG-dd55-4", ["MIG-cc44-3"]),
            ("MIG-unknown", []),
        ],
    )
    def test_mask(self, nvml, monkeypatch, mask, expected):
        nvml.mig = {0: {0: 3, 1: 4, 2: 5}}
        apply(monkeypatch, {cuda.MASK: mask})
        assert ids("cuda") == expected

    def test_one_of_several_instances_is_named_in_the_mask(self, nvml, monkeypatch):
        nvml.mig = {0: {0: 3, 1: 4}}
        monkeypatch.setenv(cuda.MASK, "MIG-cc44-3,MIG-dd55-4")
        assert visibility_env(visible_devices("cuda")[1:])[cuda.MASK] == "MIG-dd55-4"

    def test_a_gpu_without_an_instance_is_of_no_use(self, nvml):
        nvml.count, nvml.mig = 1, {0: {}}
        assert "MIG mode without an instance" in absence("cuda")


class TestIntegratedNvidia:
    @pytest.mark.parametrize("status", [3, 0])
    def test_gb10_has_the_hosts_memory_whatever_the_cgroup_allows(self, nvml, write, status):
        nvml.count, nvml.memory_status = 1, status
        nvml.cards[0] = ("GPU-aa11-0", "NVIDIA GB10", 0, 0)
        write("/proc/self/cgroup", "0::/")
        write("/sys/fs/cgroup/memory.max", 8 * GIB)
        doctor_says(
            "0: NVIDIA GB10, 40.0 of 64.0 GiB free, shared with the host",
            "* total: MemTotal in /proc/meminfo, as NVML gives no memory for this GPU",
            "* free:  MemAvailable in /proc/meminfo",
        )

    def test_another_error_is_not_taken_for_shared_memory(self, nvml):
        nvml.memory_status = 15
        with pytest.raises(DeviceQueryError, match="GPU is lost"):
            visible_devices("cuda")

    def test_wsl_has_cards_but_does_not_show_shared_memory(self, nvml, write):
        write("/proc/sys/kernel/osrelease", WSL)
        assert ids("cuda") == ["0", "1", "2"]
        nvml.memory_status = 3
        with pytest.raises(DeviceQueryError, match="under WSL"):
            visible_devices("cuda")

    def test_a_jetson_without_nvml(self, write, monkeypatch):
        write("/etc/nv_tegra_release", "# R35 (release)")
        [device] = visible_devices("cuda")
        assert (device.total_bytes, device.host.free_bytes) == (64 * GIB, 40 * GIB)
        assert process_memory(device) is None
        monkeypatch.setenv(cuda.MASK, "")
        assert detect_accelerator() == "cpu"


@pytest.fixture
def amd(write):
    """A CPU node, then GPUs of 10, 20 and 30 GiB. Node 10 must sort after node 2."""
    nodes = "/sys/class/kfd/kfd/topology/nodes"
    write("/dev/kfd")
    write(f"{nodes}/0/properties", "cpu_cores_count 64\nsimd_count 0\ndrm_render_minor 0")
    for index, node in enumerate([1, 2, 10]):
        minor = 128 + index
        properties = f"simd_count 1216\ndrm_render_minor {minor}\nunique_id {0xABC0 + index}"
        write(f"{nodes}/{node}/properties", properties)
        write(f"{nodes}/{node}/gpu_id", 5000 + index)
        write(f"/dev/dri/renderD{minor}")
        card = f"/sys/class/drm/renderD{minor}/device"
        write(f"{card}/mem_info_vram_total", 10 * (index + 1) * GIB)
        write(f"{card}/mem_info_vram_used", GIB)
        write(f"{card}/product_name", "AMD Instinct MI300X")


@pytest.mark.usefixtures("amd")
class TestRocm:
    def test_devices(self):
        assert detect_accelerator() == "rocm"
        assert visible_devices("rocm")[2] == Device(
            "rocm", "2", "AMD Instinct MI300X", 30 * GIB, 29 * GIB
        )

    @pytest.mark.parametrize(
        ("masks", "expected"),
        [
            ({"HIP_VISIBLE_DEVICES": "2,0"}, ["2", "0"]),
            ({"CUDA_VISIBLE_DEVICES": "1"}, ["1"]),
            ({"ROCR_VISIBLE_DEVICES": "GPU-000000000000abc2,0"}, ["2", "0"]),
            ({"ROCR_VISIBLE_DEVICES": "1,2", "HIP_VISIBLE_DEVICES": "1"}, ["2"]),
            ({"ROCR_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "1"}, []),
        ],
    )
    def test_masks(self, monkeypatch, masks, expected):
        apply(monkeypatch, masks)
        assert ids("rocm") == expected

    def test_narrowing_replaces_every_mask(self, monkeypatch):
        apply(monkeypatch, {"ROCR_VISIBLE_DEVICES": "1,2", "CUDA_VISIBLE_DEVICES": "1,0"})
        chosen = visible_devices("rocm")[:1]
        apply(monkeypatch, visibility_env(chosen))
        assert visible_devices("rocm") == chosen
        assert os.environ["HIP_VISIBLE_DEVICES"] == os.environ["CUDA_VISIBLE_DEVICES"] == "2"

    def test_a_container_counts_only_the_gpus_it_was_given(self, tmp_path):
        (tmp_path / "dev/dri/renderD128").unlink()
        sizes = {device.id: device.total_bytes for device in visible_devices("rocm")}
        assert sizes == {"0": 20 * GIB, "1": 30 * GIB}

    def test_unreadable_memory_is_an_error(self, tmp_path):
        (tmp_path / "sys/class/drm/renderD129/device/mem_info_vram_total").unlink()
        with pytest.raises(DeviceQueryError, match="AMD GPU 1"):
            visible_devices("rocm")

    def test_process_memory(self, write):
        device = visible_devices("rocm")[1]
        assert process_memory(device) is None
        write("/sys/class/kfd/kfd/proc/41/vram_5001", 2 * GIB)
        write("/sys/class/kfd/kfd/proc/42/vram_5000", GIB)
        assert process_memory(device) == {41: 2 * GIB}


@pytest.fixture
def amd_node(write):
    """Add a KFD node of this size, whose render node has these files. Sizes are in GiB."""
    write("/dev/kfd")
    numbers = itertools.count(1)

    def add(size, device_id=0, partition=None, **files):
        number = next(numbers)
        node, render = f"{rocm.KFD}/topology/nodes/{number}", f"renderD{127 + number}"
        properties = f"simd_count 152\ndrm_render_minor {127 + number}\ndevice_id {device_id}"
        write(f"{node}/properties", f"{properties}\ngfx_target_version 90402")
        write(f"{node}/gpu_id", 5000 + number)
        write(f"{node}/mem_banks/0/properties", f"heap_type 1\nsize_in_bytes {size * GIB}\nflags 0")
        write(f"/dev/dri/{render}")
        if partition:
            write(f"/sys/class/drm/{render}/device/current_compute_partition", partition)
        for name, gib in files.items():
            write(f"/sys/class/drm/{render}/device/mem_info_{name}", int(gib * GIB))

    return add


def amd_memory():
    devices = visible_devices("rocm")
    return [(d.total_bytes / GIB, d.free_bytes / GIB, d.host is not None) for d in devices]


class TestAmdMemory:
    @pytest.mark.parametrize(
        ("kfd", "vram", "gtt", "expected"),
        [
            pytest.param(55, 0.5, 55, (55, 35, True), id="APU with a small carve-out"),
            pytest.param(96, 96, 32, (96, 95.75, False), id="APU with a large carve-out"),
            pytest.param(32, 96, 32, (32, 12, True), id="whose kernel always uses GTT"),
            pytest.param(24, 24, 32, (24, 23.75, False), id="card with less VRAM than GTT"),
            pytest.param(32, 32, 32, (32, 31.75, False), id="card with as much"),
        ],
    )
    def test_the_pool_is_the_one_that_kfd_uses(self, amd_node, kfd, vram, gtt, expected):
        amd_node(kfd, vram_total=vram, vram_used=0.25, gtt_total=gtt, gtt_used=20)
        assert amd_memory() == [expected]

    @pytest.mark.parametrize(
        ("used", "free", "source"), [(20, 35, "*/mem_info_gtt_used"), (1, 40, "MemAvailable*")]
    )
    def test_strix_halo_has_the_less_of_gtt_and_host_memory(self, amd_node, used, free, source):
        amd_node(55, vram_total=0.5, vram_used=0.25, gtt_total=55, gtt_used=used)
        doctor_says(
            f"0: *, {free}.0 of 55.0 GiB free, shared with the host",
            "* total: */topology/nodes/1/mem_banks",
            f"* free:  {source}",
        )

    def test_a_processors_graphics_beside_a_card_need_a_mask(self, amd_node, monkeypatch):
        amd_node(32, vram_total=0.5, vram_used=0, gtt_total=32, gtt_used=0)
        amd_node(24, vram_total=24, vram_used=0, gtt_total=32, gtt_used=0)
        assert ids("rocm") == ["1"]
        monkeypatch.setenv("HIP_VISIBLE_DEVICES", "0,1")
        assert ids("rocm") == ["0", "1"]

    def test_each_partition_of_an_mi300x_has_its_own_figures(self, amd_node, write, monkeypatch):
        amd_node(24, partition="CPX", vram_total=192, vram_used=30, gtt_total=32)
        amd_node(24)
        amd_node(24)
        assert amd_memory() == [(24, 24, False)] * 3
        doctor_says("2: AMD gfx942, *", "* total: *", "* free:  the total, as use cannot be read")
        for pid, gpu_id, gib in [(41, 5001, 10), (41, 5002, 12), (42, 5002, 8)]:
            write(f"{rocm.KFD}/proc/{pid}/vram_{gpu_id}", gib * GIB)
        assert amd_memory() == [(24, 14, False), (24, 4, False), (24, 24, False)]
        monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "1")
        assert amd_memory() == [(24, 4, False)]

    def test_the_partitions_of_an_mi300a_share_the_hosts_memory(self, amd_node):
        amd_node(16, device_id=0x74A0, partition="TPX", gtt_total=32)
        amd_node(16, device_id=0x74A0)
        assert amd_memory() == [(16, 16, True)] * 2


TORCH_XPU = """
import os
from types import SimpleNamespace

print("a driver's warning, without a newline", end="")
mask = os.environ.get("ZE_AFFINITY_MASK")
cards = [card for card in range(3) if not mask or str(card) in mask.split(",")]
xpu = SimpleNamespace(
    device_count=lambda: len(cards),
    get_device_name=lambda index: "Intel(R) Arc(TM) Pro B60",
    mem_get_info=lambda index: (cards[index] * 2**30, 24 * 2**30),
    get_device_properties=lambda index: SimpleNamespace(total_memory=23 * 2**30),
)
ops = SimpleNamespace()
"""

# Importing it registers the operator.
XPU_KERNELS = """
import torch, types
torch.ops._C_cache_ops = types.SimpleNamespace(getMemoryInfo=lambda index: (7 * 2**30, 24 * 2**30))
"""

UNSUPPORTED = """
def unsupported(index):
    raise RuntimeError("The device doesn't support querying the available free memory.")
xpu.mem_get_info = unsupported
"""


class TestXpu:
    def plug_in(self, write, tmp_path, address):
        card = write(f"/sys/devices/pci0000:00/{address}/vendor", "0x8086").parent
        write("/sys/class/drm/renderD128/dev", "226:128")
        write("/dev/dri/renderD128")
        (tmp_path / "sys/class/drm/renderD128/device").symlink_to(card)

    @pytest.fixture
    def torch_file(self, write, tmp_path, monkeypatch):
        self.plug_in(write, tmp_path, "0000:03:00.0")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
        return write("/site/torch.py", TORCH_XPU)

    def test_integrated_graphics_do_not_count(self, write, tmp_path):
        self.plug_in(write, tmp_path, "0000:00:02.0")
        assert detect_accelerator() == "cpu"

    def test_devices_and_narrowing(self, torch_file, monkeypatch):
        assert ids("xpu") == ["0", "1", "2"]
        monkeypatch.setenv("ZE_AFFINITY_MASK", "2,1")
        devices = visible_devices("xpu")
        assert devices[1] == Device("xpu", "2", "Intel(R) Arc(TM) Pro B60", 24 * GIB, 2 * GIB)
        assert visibility_env(devices[:1]) == {"ZE_AFFINITY_MASK": "1"}
        assert process_memory(devices[0]) is None

    def test_vllms_operator_sees_the_neighbours_that_torch_misses(self, torch_file, write):
        doctor_says("2: *, 2.0 of 24.0 GiB free", "*", "* free:  torch.xpu, which may not see *")
        write("/site/vllm_xpu_kernels/__init__.py")
        write("/site/vllm_xpu_kernels/_C.py", XPU_KERNELS)
        doctor_says("2: *, 7.0 of 24.0 GiB free", "*", "* free:  vllm-xpu-kernels")
        write("/site/vllm_xpu_kernels/_C.py", XPU_KERNELS.replace("7 * 2**30", "0"))
        doctor_says("2: *, 2.0 of 24.0 GiB free", "*", "* free:  torch.xpu, *")

    def test_a_driver_that_has_no_free_figure(self, torch_file):
        torch_file.write_text(TORCH_XPU + UNSUPPORTED)
        doctor_says("2: *, 23.0 of 23.0 GiB free", "*", "* the total, as use cannot be read")

    def test_presence_needs_no_torch_but_memory_does(self, torch_file):
        torch_file.write_text("raise ImportError('No module named torch')")
        assert detect_accelerator() == "xpu"
        with pytest.raises(DeviceQueryError, match=r"XPU build of torch.*No module named torch"):
            visible_devices("xpu")
