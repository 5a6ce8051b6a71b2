"""SGLang's launcher, on a CPU for which it has no kernels. Run it as a script.

Its published kernels are for CUDA, and those for a CPU need AMX. Plain torch stands in for
attention, for walking a draft tree and for the hash behind a seed. Scheduler, sampler, drafter,
detokenizer and server are SGLang's own.
"""

import ctypes
import runpy
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

import numpy as np
import torch

# SGLang imports these on any platform.
ABSENT = ("sgl_kernel", "torchvision", "sglang.srt.multimodal.exact_gpu_image_preprocess")
KERNELS = {}


def kernel(function):
    KERNELS[function.__name__] = function
    return function


def _attend(query, keys, values, slots, scale, mask=None):
    heads_first = (x.transpose(0, 1)[None] for x in (query, keys[slots], values[slots]))
    attention = torch.nn.functional.scaled_dot_product_attention
    return attention(*heads_first, mask, scale=scale, enable_gqa=True)[0].transpose(0, 1)


def extend_attention_cpu(query, _k, _v, out, keys, values, _k_scale, _v_scale, *rest):
    table, rows, lengths, counts, starts, _, scale, *_, trees, _ = rest
    spans = zip(*(x.tolist() for x in (rows, lengths, counts, starts)), strict=True)
    for number, (row, length, count, start) in enumerate(spans):
        mask = torch.ones(count, length, dtype=torch.bool).tril(length - count)
        if trees is not None:
            mask[:, -count:] = trees.view(-1, count, count)[number]
        new = slice(start, start + count)
        out[new] = _attend(query[new], keys, values, table[row, :length], scale, mask)


def decode_attention_cpu(query, keys, values, _k_scale, _v_scale, out, k, v, slots, *rest):
    _, table, rows, lengths, scale, *_ = rest
    keys[slots], values[slots] = k, v
    for n, (row, length) in enumerate(zip(rows.tolist(), lengths.tolist(), strict=True)):
        out[n : n + 1] = _attend(query[n : n + 1], keys, values, table[row, :length], scale)


def _cells(rows, starts, ends):
    spans = zip(rows.tolist(), starts.tolist(), ends.tolist(), strict=True)
    cells = [(row, column) for row, start, end in spans for column in range(start, end)]
    return torch.tensor(cells, dtype=torch.int64).view(-1, 2).unbind(1)


@kernel
def assign_req_to_token_pool_cpu(rows, table, starts, ends, slots, _width):
    cells = _cells(rows, starts, ends)
    table[cells] = slots[: len(cells[0])].to(table.dtype)


@kernel
def assign_extend_cache_locs_cpu(rows, table, starts, ends, slots, _width):
    found = table[_cells(rows, starts, ends)]
    slots[: len(found)] = found


@kernel
def fill_accept_out_cache_loc_cpu(accepted, slots, out, *_):
    found = slots[accepted[accepted >= 0]]
    out[: len(found)] = found


@kernel
def copy_all_layer_kv_cache_cpu(addresses, widths, targets, sources):
    for address, width in zip(addresses.tolist(), widths.tolist(), strict=True):
        rows = [ctypes.string_at(address + slot * width, width) for slot in sources.tolist()]
        for slot, row in zip(targets.tolist(), rows, strict=True):
            ctypes.memmove(address + slot * width, row, width)


@kernel
def reconstruct_indices_from_tree_mask(mask, lengths, positions, index, child, sibling, size, n):
    ancestors = mask.view(size, n, n).tril(-1)
    positions.copy_((ancestors.sum(-1) + lengths[:, None]).flatten())
    index.copy_(torch.arange(size * n).view(size, n))
    child.fill_(-1)
    sibling.fill_(-1)
    parents = torch.where(ancestors, torch.arange(n), -1).amax(-1).tolist()
    for row, parent_of in enumerate(parents):
        for node, parent in reversed(list(enumerate(parent_of))):
            if parent >= 0:
                sibling[row, node] = child[row, parent]
                child[row, parent] = node


@kernel
def verify_tree_greedy_cpu(*, predicts, accept_index, accept_token_num, target_predict, **tree):
    parts = ("candidates", "retrive_index", "retrive_next_token", "retrive_next_sibling")
    best = target_predict.flatten().tolist()
    rows = zip(*(tree[part].tolist() for part in parts), strict=True)
    for row, (tokens, index, child, sibling) in enumerate(rows):
        path, node = [index[0]], child[0]
        while node >= 0 and len(path) < accept_index.shape[1]:
            if tokens[node] == best[path[-1]]:
                path.append(index[node])
                node = child[node]
            else:
                node = sibling[node]
        accept_token_num[row] = len(path) - 1
        for depth, place in enumerate(path):
            accept_index[row, depth], predicts[place] = place, best[place]


def _hashed(seeds, positions, columns):
    """Other numbers than the kernel's, but as uniform, and fixed by the same values."""
    pairs = zip(seeds.tolist(), positions.tolist(), strict=True)
    rows = [np.random.default_rng(pair).integers(2**32, size=len(columns)) for pair in pairs]
    return torch.from_numpy(np.stack(rows))


class _Absent(ModuleType):
    """Any name can be imported from it, but only a stand-in can be called."""

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return KERNELS.get(name) or _Absent(f"{self.__name__}.{name}")

    def __call__(self, *_args, **_kwargs):
        raise NotImplementedError(f"{self.__name__} has no stand-in")


class _Importer:
    def find_spec(self, name, *_):
        return ModuleSpec(name, self, is_package=True) if name.startswith(ABSENT) else None

    def create_module(self, spec):
        return _Absent(spec.name)

    def exec_module(self, module):
        pass


def install():
    from transformers.utils import is_torchvision_available

    is_torchvision_available()  # It keeps the true answer.
    sys.meta_path.insert(0, _Importer())
    for function in (extend_attention_cpu, decode_attention_cpu):
        setattr(torch.ops.sgl_kernel, function.__name__, function)
    torch.ops.sgl_kernel.murmur_hash32_cpu = SimpleNamespace(default=_hashed)


# At import, since SGLang's processes are spawned, and each imports this script again.
install()

if __name__ == "__main__":
    runpy.run_module("sglang.launch_server", run_name="__main__")
