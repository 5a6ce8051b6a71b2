"""Small Triton kernels that cover the language. As a program, it saves what each one wrote."""

import sys

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

PROGRAMS, WIDTH, ROWS = 7, 16, 32
N = tl.constexpr(WIDTH)


@triton.jit
def put(out, row, value):
    tl.store(out + (tl.program_id(0) * 32 + row) * N + tl.arange(0, N), value)


@triton.jit
def own(data):
    return tl.load(data + tl.program_id(0) * N + tl.arange(0, N))


@triton.jit
def integers(floats, ints, out):
    i = own(ints)
    j, u = (i >> 20) | 1, i.to(tl.uint32)
    put(out, 0, i // j)
    put(out, 1, i % j)
    put(out, 2, u // j.to(tl.uint32))
    put(out, 3, u % 1000)
    put(out, 4, u >> 7)
    put(out, 5, (i * i) << 3)
    put(out, 6, tl.umulhi(u, u))
    put(out, 7, (u > 2**30) + 2 * (i > 2**30))
    put(out, 8, tl.maximum(u, 2**30) - tl.minimum(u, 77))
    put(out, 9, i.to(tl.int8).to(tl.int64) + i.to(tl.uint8))
    put(out, 10, (i.to(tl.int64) * i) >> 33)
    put(out, 11, tl.abs(j) ^ ~i)
    put(out, 12, tl.umulhi(i.to(tl.int64).to(tl.uint64), u.to(tl.uint64) << 8) & 0xFFFFFF)
    put(out, 13, (i > 0) + (j < 0))
    put(out, 14, u.to(tl.float32))
    put(out, 15, tl.randint(12345, j))


@triton.jit
def reals(floats, ints, out):
    x = own(floats)
    holed = tl.where(x > 1, float("nan"), x)
    put(out, 0, tl.exp(x) + tl.log(tl.abs(x)) - tl.sqrt(x * x))
    put(out, 1, tl.maximum(holed, 0.0) + tl.minimum(holed, 0.5))
    put(out, 2, tl.maximum(holed, 0.0, propagate_nan=tl.PropagateNan.ALL))
    put(out, 3, (holed != holed) + 2.0 * (holed < 0) + 4.0 * (holed >= 0))
    put(out, 4, (x * 9).to(tl.int32))
    put(out, 5, tl.floor(x) + tl.ceil(x) + x % 0.3)
    put(out, 6, tl.clamp(x, -0.5, 0.5) / 0.0)
    put(out, 7, tl.sigmoid(x) + tl.erf(x) + tl.rsqrt(x * x) + tl.cos(x))
    put(out, 8, x.to(tl.float16) * x.to(tl.float16))
    put(out, 9, x.to(tl.int32, bitcast=True))
    put(out, 10, libdevice.log1p(x * x) + libdevice.tanh(x) + libdevice.round(x * 4))
    put(out, 11, libdevice.isnan(holed))
    put(out, 12, tl.rand(7, own(ints)))
    put(out, 13, tl.fma(x, x, -x) + tl.div_rn(x, 3.0))


@triton.jit
def _affine(scale, shift, next_scale, next_shift):
    return scale * next_scale, shift * next_scale + next_shift


@triton.jit
def reductions(floats, ints, out):
    x, i = own(floats), own(ints) % 4
    square = x[:, None] * i[None, :]
    put(out, 0, tl.sum(x) + tl.max(x) - tl.min(x))
    put(out, 1, tl.argmax(i, 0) * 100 + tl.argmin(i, 0))
    put(out, 2, tl.sum(square, 0) + tl.max(square, 1))
    put(out, 3, tl.argmax(square, 0) * 100 + tl.argmax(square, 1))
    put(out, 4, tl.cumsum(x, 0) + tl.cumsum(i, 0, reverse=True))
    put(out, 5, tl.xor_sum(own(ints), 0))
    put(out, 6, tl.sum(i > 0) + tl.sum(tl.full([N], 3, tl.int32)))
    put(out, 7, tl.associative_scan((x, x + 1), 0, _affine)[1])
    put(out, 8, tl.sort(i))
    put(out, 9, tl.histogram(tl.abs(i), N))
    put(out, 10, tl.argmax(tl.full([N], float("-inf"), tl.float32), 0))
    put(out, 11, tl.max(own(ints).to(tl.uint32)))


@triton.jit
def shapes(floats, ints, out):
    x, i = own(floats), own(ints)
    square = x[:, None] + tl.arange(0, N)[None, :] * x[None, :]
    put(out, 0, tl.sum(tl.dot(square, tl.trans(square), input_precision="ieee"), 1))
    put(out, 1, tl.trans(x.reshape(2, 8)).reshape(N))
    left, right = x.reshape(8, 2).split()
    put(out, 2, tl.interleave(right, left))
    put(out, 3, tl.gather(x, i & 15, 0))
    put(out, 4, tl.broadcast_to(left[None, :], 2, 8).reshape(N))
    put(out, 5, tl.permute(x.reshape(2, 4, 2), 2, 0, 1).reshape(N))


@triton.jit
def _collatz_step(n):
    if n % 2 == 0:
        return n // 2
    return 3 * n + 1


@triton.jit
def branches(floats, ints, out):
    program, x = tl.program_id(0), own(floats)
    n, steps = program + 1, 0
    while n != 1:
        n = _collatz_step(n)
        steps += 1
    put(out, 0, steps)
    for k in tl.range(program, 9, 2):
        if k % 3 == 0 and program > 1:
            x += k.to(tl.float32)
        else:
            for _ in range(k, program, -1):
                x *= 0.5
    put(out, 1, x)
    if program % 3 == 1:
        return
    put(out, 2, tl.num_programs(0))
    if tl.sum(x) > 0:
        return
    put(out, 3, 1.0)


@triton.jit
def memory(floats, ints, out):
    program, lanes, wide = tl.program_id(0), tl.arange(0, N), tl.arange(0, 2048)
    far = tl.where(lanes < program, lanes.to(tl.int64), 2**44)
    put(out, 0, tl.load(floats + far, lanes < program, other=-1.0))
    put(out, 1, tl.sum(tl.load(floats + wide, (wide < 9 * program) & (wide != 3), other=0.25)))
    put(out, 2, tl.sum(tl.load(floats + wide, wide < 0, other=2.0)))
    tl.store(out + (program * 32 + 3) * N + wide, wide, wide < program)
    address = (ints + program).to(tl.int64) + 4
    put(out, 4, tl.load(address.to(tl.pointer_type(tl.int32))))
    put(out, 5, tl.load(ints.to(tl.pointer_type(tl.int8)) + program + lanes))
    tl.atomic_add(out + 6 * N + (own(ints) & 3), 1.0, lanes > program)


@triton.jit
def atomics(floats, ints, out):
    program = tl.program_id(0)
    while tl.atomic_cas(ints + N, -1, 0) != -1:  # a lock, which `run` has left open
        pass
    put(out, 0, tl.atomic_add(ints, program))
    put(out, 1, tl.atomic_or(ints + 1, 1 << program))
    put(out, 2, tl.atomic_max(floats, tl.load(floats + program + 1)))
    tl.atomic_xchg(ints + N, -1)


KERNELS = (integers, reals, reductions, shapes, branches, memory, atomics)


def run(kernel) -> torch.Tensor:
    seeded = torch.Generator().manual_seed(0)
    floats = torch.randn(PROGRAMS, WIDTH, generator=seeded)
    ints = torch.randint(-(2**31), 2**31, (PROGRAMS, WIDTH), generator=seeded, dtype=torch.int32)
    ints[1, 0] = -1
    out = torch.zeros(PROGRAMS, ROWS, WIDTH, dtype=torch.float64)
    floats, ints, out = (x.to(torch.accelerator.current_accelerator()) for x in (floats, ints, out))
    kernel[(PROGRAMS,)](floats, ints, out)
    return out.cpu()


if __name__ == "__main__":
    torch.save({kernel.__name__: run(kernel) for kernel in KERNELS}, sys.argv[1])
