"""A fake entry point reaches the process in which vLLM samples."""

import httpx
import psutil
import pytest

from entrypoint_fakes import FakeEntryPoints
from testbed.engine import tiny_engine_kwargs
from testbed.forcing import (
    FORCE_TOKEN,
    FORCED,
    GROUP,
    LENGTH,
    PROMPT,
    TOKEN,
    engine,
    generate,
    plain_tokens,
)
from testbed.server import cli_args, serve

pytestmark = [pytest.mark.engine, pytest.mark.device_memory(gib=2)]


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_offline_with_a_spawned_worker(tiny_model, device_lease, fake_entry_points):
    from testbed.force_token import ForceToken

    fake = fake_entry_points.add(GROUP, "force", ForceToken)

    with engine(tiny_model.target, device_lease, spawned=True) as llm:
        forced, untouched, other = generate(llm, {"force_token": TOKEN}, None, {"force_token": 5})

    fake.assert_loaded(in_child=True)
    assert forced == FORCED
    assert other == [5] * LENGTH
    fake_entry_points.hide(GROUP)
    assert untouched == plain_tokens(tiny_model.target, device_lease)


def test_through_vllm_serve(tiny_model, device_lease):
    def complete(url, **extra):
        request = {"prompt": PROMPT, "temperature": 0, "max_tokens": LENGTH, "ignore_eos": True}
        request |= {"return_token_ids": True, **extra}
        return httpx.post(f"{url}/v1/completions", json=request, timeout=None, trust_env=False)

    def tokens(response):
        return response.raise_for_status().json()["choices"][0]["token_ids"]

    flags = cli_args(tiny_engine_kwargs(**device_lease.vllm_kwargs))
    with FakeEntryPoints() as fakes:
        fake = fakes.add(GROUP, "force", FORCE_TOKEN)
        with serve(tiny_model.target, *flags, port=device_lease.port) as url:
            forced = complete(url, vllm_xargs={"force_token": TOKEN})
            untouched = complete(url)
            invalid = complete(url, vllm_xargs={"force_token": "seven"})

    assert tokens(forced) == FORCED
    assert invalid.status_code == 400
    assert "force_token must be a token id" in invalid.text
    # The API server loads it to validate requests, and a process under it to sample.
    assert len({load.pid for load in fake.loads if load.in_child}) >= 2
    assert not any(is_running(load.pid) for load in fake.loads)
    assert tokens(untouched) == plain_tokens(tiny_model.target, device_lease)
