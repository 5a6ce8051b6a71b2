"""A request that is in flight when its engine shuts down neither ends nor fails."""

import asyncio
import subprocess
import sys

from vllm import AsyncEngineArgs, SamplingParams
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.exceptions import EngineDeadError

command = ["interpreted-vllm", "tiny", "llama"]
TWIN = subprocess.check_output(command, text=True).strip()


async def main():
    engine = AsyncLLM.from_engine_args(
        AsyncEngineArgs(TWIN, enforce_eager=True, max_model_len=1024)
    )
    outputs = engine.generate("Hello", SamplingParams(max_tokens=1000, ignore_eos=True), "long")
    await anext(outputs)
    engine.shutdown()
    try:
        async with asyncio.timeout(10):
            async for _ in outputs:
                pass
    except TimeoutError:
        return "it waits after 10 seconds"
    except EngineDeadError:
        pass
    return "it ends"


if __name__ == "__main__":
    expected, got = "it ends", asyncio.run(main())

    print("expected:", expected)
    print("got:     ", got)
    sys.exit(int(got != expected))
