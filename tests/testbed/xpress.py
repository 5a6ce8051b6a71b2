"""As a program: one pass of the XPress drafter's kernel at its default sizes.

The arguments are JSON objects, each with the keywords for one pass.
"""

import inspect
import json
import sys

import torch
from triton.runtime.errors import OutOfResources
from vllm.v1.worker.gpu.spec_decode.xpress.kernels import xpress_latent_pass

BLOCK, RANK, HIDDEN = 16, 256, 512


def latent_pass(**options):
    def weights(*shape):
        return torch.zeros(shape, dtype=torch.bfloat16, device="cuda")

    if "wgu_t" in inspect.signature(xpress_latent_pass).parameters:
        options["wgu_t"] = weights(RANK, 2 * HIDDEN)
    tokens = torch.zeros(1, BLOCK, dtype=torch.int64, device="cuda")
    states = weights(1, BLOCK, RANK), weights(1, BLOCK - 1, RANK)
    mixer = weights(8, RANK), weights(RANK, RANK), weights(BLOCK, BLOCK, RANK)
    mlp = weights(RANK, HIDDEN), weights(RANK, HIDDEN), weights(HIDDEN, RANK)
    xpress_latent_pass(tokens, tokens[:, 0], *states, *mixer, *mlp, **options)


for options in map(json.loads, sys.argv[1:]):
    try:
        latent_pass(**options)
        print("it fits")
    except OutOfResources as error:
        print(error)
