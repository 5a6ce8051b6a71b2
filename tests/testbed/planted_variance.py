"""A vLLM plugin that makes an engine's logits depend on what they should not.

vLLM on a CPU is nearly bit-exact, so a search for settings would have nothing to find. Each
engine names its own faults, with `**planted("batch", "prefix_cache")`. The scheduler and the
model must share a process, as they do in the probe.
"""

import os
import signal
import time
from pathlib import Path

STRENGTH = 0.02


def planted(*faults: str, **details: str) -> dict:
    return {"additional_config": {"planted": faults, **details}}


def register() -> None:
    from vllm.model_executor.layers.logits_processor import LogitsProcessor
    from vllm.v1.core.kv_cache_manager import KVCacheManager
    from vllm.v1.core.sched.scheduler import Scheduler

    look_up, schedule = KVCacheManager.get_computed_blocks, Scheduler.schedule
    forward = LogitsProcessor.forward
    # How strongly each fault would act on the current step. The hash differs between interpreters.
    effects = {"boots": hash("boots") % 10**6 / 10**4, "repeats": 0}
    faults: set[str] = set()

    def noting_look_up(self, *args, **kwargs):
        result = look_up(self, *args, **kwargs)
        effects["prefix_cache"] = result[1] > 0
        return result

    def noting_schedule(self, *args, **kwargs):
        config = self.vllm_config.additional_config
        faults.update(config.get("planted", ()))
        if "crash" in faults and self.scheduler_config.max_num_seqs == 1:
            print("planted crash", flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
        if "hang" in faults:
            Path(config["folder"], str(os.getpid())).touch()
            time.sleep(600)
        step = schedule(self, *args, **kwargs)
        effects["batch"] = len(step.num_scheduled_tokens) > 1
        for request in step.scheduled_new_reqs:
            done = request.num_computed_tokens + step.num_scheduled_tokens[request.req_id]
            effects["chunking"] = done < len(request.prompt_token_ids)
            effects["repeats"] += 0.1
        return step

    def disturbed_forward(self, *args, **kwargs):
        logits = forward(self, *args, **kwargs)
        return logits * (1 + STRENGTH * sum(effects.get(fault, 0) for fault in faults))

    KVCacheManager.get_computed_blocks = noting_look_up
    Scheduler.schedule = noting_schedule
    LogitsProcessor.forward = disturbed_forward
