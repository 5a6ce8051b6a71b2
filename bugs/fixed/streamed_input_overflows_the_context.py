"""A streamed input that takes its session past the context ends the engine."""

import asyncio
import subprocess
import sys

from vllm import AsyncEngineArgs, SamplingParams
from vllm.engine.protocol import StreamingInput
from vllm.sampling_params import RequestOutputKind
from vllm.v1.engine.async_llm import AsyncLLM

command = ["interpreted-vllm", "tiny", "llama"]
TWIN = subprocess.check_output(command, text=True).strip()


async def chunks():
    for start in (100, 200):
        yield StreamingInput({"prompt_token_ids": list(range(start, start + 100))})


async def main():
    engine = AsyncLLM.from_engine_args(AsyncEngineArgs(TWIN, enforce_eager=True, max_model_len=128))
    parameters = SamplingParams(max_tokens=4, ignore_eos=True, output_kind=RequestOutputKind.DELTA)
    try:
        async with asyncio.timeout(120):
            for name, prompt in (("session", chunks()), ("next", "Hello")):
                async for _ in engine.generate(prompt, parameters, name):
                    pass
    except Exception as error:
        return repr(error)
    finally:
        engine.shutdown()
    return "the next request is answered"


if __name__ == "__main__":
    expected, got = "the next request is answered", asyncio.run(main())

    print("expected:", expected)
    print("got:     ", got)
    sys.exit(int(got != expected))
