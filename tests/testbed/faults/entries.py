"""The catalogue: each fault with the check that must catch it, and each correct engine."""

from dataclasses import dataclass, field, replace

from testbed.engine import NGRAM, draft_model
from testbed.tiny_model import tiny_model
from testbed.tiny_variants import variant
from testbed.twins import twin, with_drafter

REPAIRS = ("repair_padded_prompt_logprobs", "repair_dead_ends")
STATE_REPAIR = "repair_padded_recurrent_state"
REPAIRED_TRANSFORMERS = "testbed.faults.transformers_engine:Repaired"
NOISE = "batch_dependent_noise"
REASONING = {"reasoning_parser": "deepseek_r1"}
ROUTING = {"enable_return_routed_experts": True}

_WINDOW = {"variant": "window", "kwargs": {"max_model_len": 2048}}
# vLLM's LoRA kernels take 16 bits only.
_ADAPTER = {"twin": "llama", "has_adapter": True, "dtype": "float16"}
_FP8_CACHE = {"kv_cache_dtype": "fp8"}
_SAMPLED_DRAFTS = {"draft_sample_method": "probabilistic"}
_BLOCK = {"rejection_sample_method": "block"}
_FLY = {"rejection_sample_method": "fly", "fly_window_size": 1}
_SYNTHETIC = {"rejection_sample_method": "synthetic", "synthetic_acceptance_length": 2.0}


@dataclass(frozen=True)
class Entry:
    name: str
    caught_by: str | None  # None: a correct engine
    plugins: tuple[str, ...] = ()
    drafter: str = "ngram"
    options: dict = field(default_factory=dict)  # more of the speculative config
    engine: str = "vllm"
    dtype: str = "float32"
    timeout: float = 600
    variant: str | None = None  # of the tiny model
    twin: str | None = None  # a model type, in place of the tiny model
    fp8: str | None = None
    kwargs: dict = field(default_factory=dict)  # more of the engine's arguments
    has_adapter: bool = False
    min_acceptance: float | None = None

    def lora(self):
        return f"{self.model()}/lora" if self.has_adapter else None

    def model(self):
        if self.has_adapter:
            return twin(self.twin, "--lora")
        if self.twin:
            return with_drafter(self.twin, self.drafter, self.fp8)[0]
        return variant(self.variant) if self.variant else tiny_model().target

    def speculative_config(self):
        if self.engine != "vllm":
            lookup = {"prompt_lookup_num_tokens": 3}
            assistant = {"assistant_model": tiny_model().draft, "num_assistant_tokens": 3}
            return lookup if self.drafter == "ngram" else assistant
        if self.twin and self.drafter != "ngram":
            return with_drafter(self.twin, self.drafter, self.fp8)[1] | self.options
        return (NGRAM if self.drafter == "ngram" else draft_model(tiny_model())) | self.options


def _fault(plugin, caught_by, *, suffix="", extra=(), **settings):
    name = plugin.replace("_", "-") + suffix
    return Entry(name, caught_by, (*REPAIRS, *extra, plugin), **settings)


def _real_bug(name, caught_by, left_out, **settings):
    others = tuple(repair for repair in REPAIRS if left_out not in repair)
    return Entry(name, caught_by, others, **settings)


def _family(name, model_type, drafter, dtype, fp8=None, **kwargs):
    """A correct engine. Its steps are small, so that it has few graphs to capture."""
    steps = {"enforce_eager": False, "max_num_seqs": 16, "max_num_batched_tokens": 64}
    plugins, kwargs = (*REPAIRS, STATE_REPAIR), steps | REASONING | kwargs
    return Entry(name, None, plugins, drafter, dtype=dtype, twin=model_type, fp8=fp8, kwargs=kwargs)


def _in_a_family(family, plugin, caught_by, **kwargs):
    """Without graphs, which would replay the code around a fault and not the fault."""
    entry = FAMILIES[family]
    changes = {
        "plugins": (*entry.plugins, plugin),
        "kwargs": entry.kwargs | {"enforce_eager": True} | kwargs,
    }
    return replace(entry, name=plugin.replace("_", "-"), caught_by=caught_by, **changes)


FAMILIES = {
    entry.name: entry
    for entry in (
        _family("qwen3.5", "qwen3_5_text", "mtp", "float16"),
        _family("qwen3-next", "qwen3_next", "mtp", "bfloat16"),
        _family("mamba2", "granitemoehybrid", "draft_model", "float32"),
        _family("short-convolutions", "lfm2", "ngram", "float32"),
        _family("moe", "qwen3_moe", "eagle3", "bfloat16"),
        _family("moe-fp8", "qwen3_moe", "dflash", "bfloat16", fp8="blocks"),
        _family("mla", "deepseek_v3", "mtp", "float16"),
        _family("mla-fp8-cache", "deepseek_v3", "mtp", "bfloat16", **_FP8_CACHE),
        _family("sinks", "gpt_oss", "eagle3", "float32"),
        _family("two-gpus", "qwen3", "dspark", "float32", tensor_parallel_size=2),
    )
}
SAMPLING_FAULTS = (
    _fault("lenient_acceptance", "sampling"),
    _fault("strict_acceptance", "sampling"),
    _fault("resample_from_target", "sampling"),
    _fault("recover_the_likeliest", "sampling"),
    _fault("temperature_ignored", "sampling"),
    _fault("neighbours_temperature", "sampling"),
    _fault("top_k_ignored", "sampling"),
    _fault("top_p_ignored", "sampling"),
    _fault("one_draw_a_block", "sampling"),
    _fault("seeded_draws_repeat", "sampling"),
    _fault("greedy_bonus", "sampling"),
)
_ENTRIES = (
    *SAMPLING_FAULTS,
    _fault("lenient_acceptance", "sampling", suffix="-draft-model", drafter="model"),
    _fault("lenient_acceptance", "sampling", suffix="-with-noise", extra=[NOISE]),
    _fault("near_miss_accepted", "greedy"),
    _fault("bonus_from_the_row_before", "greedy"),
    _fault("logits_one_percent_off", "logprobs"),
    _fault("logprobs_assume_equal_drafts", "logprobs"),
    _fault("logprobs_shift_in_chunked_prefill", "logprobs"),
    _fault("ranks_one_too_high", "logprobs"),
    _fault("raw_logprobs_penalised", "logprobs"),
    _fault("processed_logprobs_raw", "logprobs"),
    _fault("logits_mode_gives_logprobs", "logprobs"),
    _fault("penalties_miss_the_block", "penalties"),
    _fault("bonus_misses_the_block", "penalties"),
    _fault("repetition_penalty_ignored", "penalties"),
    _fault("allowed_tokens_ignored", "allowed-tokens"),
    _fault("bad_words_ignored", "bad-words"),
    _fault("logit_bias_dropped", "logit-bias"),
    _fault("grammar_misses_the_bonus", "structured-output"),
    _fault("stop_token_missed", "stop-tokens"),
    _fault("stop_string_missed", "stop-strings"),
    _fault("eos_missed", "eos"),
    _fault("max_tokens_overshot", "max-tokens"),
    _fault("min_tokens_ignored", "min-tokens"),
    _fault("context_ends_early", "max-model-len"),
    _fault("full_batch_overflows", "token-budget"),
    _fault("hang_on_allowed_tokens", "allowed-tokens", timeout=45),
    _fault("length_is_checked_before_the_stop", "two-boundaries"),
    _fault("bad_words_lost_beside_a_penalty", "parameter-pairs"),
    _fault("output_buffer_overruns", "long-outputs"),
    _fault("first_drafts_get_no_page", "long-prompts"),
    _fault("drafts_miss_the_window", "long-prompts", **_WINDOW),
    _fault("generated_blocks_are_cached_short", "prefix-cache"),
    _fault("late_arrivals_inherit_a_penalty", "late-arrivals"),
    _fault("abort_leaves_its_drafts_to_a_neighbour", "aborts"),
    _fault("preemption_forgets_the_penalties", "preemption"),
    _fault("chunks_have_one_logprob", "streaming"),
    _fault("choices_share_a_seed", "choices"),
    _fault("prompt_logprobs_lag", "prompt-logprobs"),
    _fault("json_runs_past_its_end", "json-schema"),
    _fault("grammar_misses_a_drafted_mark", "reasoning", kwargs=REASONING),
    _fault("images_share_one_cache_key", "images", variant="images"),
    _fault("drafter_dies_after_a_long_prompt", "acceptance", min_acceptance=0.1),
    _real_bug("real-padded-prompt-logprobs", "one-token-prompts", "padded_prompt"),
    _real_bug("real-block-dead-end", "parameter-pairs", "dead_ends", options=_BLOCK),
    _fault("min_tokens_misses_the_bonus", "min-tokens"),
    _fault("min_p_ignored", "min-p"),
    _fault("thinking_budget_misses_the_block", "thinking-budget", kwargs=REASONING),
    _fault("adapter_misses_the_drafts", "lora", **_ADAPTER),
    _fault("drafts_get_the_first_adapter", "lora", **_ADAPTER),
    _fault("repetition_missed", "repetition-detection"),
    _fault("token_ids_of_a_neighbour", "token-id-logprobs"),
    _fault("verifier_ignores_the_seed", "seeds"),
    _fault("constraint_sharpens_the_draws", "constrained-sampling"),
    _fault("cache_hit_passes_the_scored_rows", "prompt-logprobs"),
    _fault("token_texts_lag_in_a_block", "logprobs"),
    _fault("rare_garbage", "sampling"),
    _fault(
        "recovery_shares_the_drafts_noise", "sampling", drafter="model", options=_SAMPLED_DRAFTS
    ),
    _in_a_family("qwen3.5", "state_keeps_a_rejected_draft", "greedy"),
    _in_a_family("qwen3.5", "state_is_not_saved_inside_a_block", "recurrent-state"),
    _in_a_family("qwen3.5", "short_chunk_is_taken_for_drafts", "recurrent-state"),
    _in_a_family("moe", "last_draft_gets_the_next_best_expert", "logprobs"),
    _in_a_family("moe", "one_expert_misses_the_last_draft", "logprobs"),
    _in_a_family("moe", "routed_experts_lag_in_a_block", "prefix-cache", **ROUTING),
    _in_a_family("mla", "latent_attention_sees_later_drafts", "logprobs"),
    Entry("lossy-fly", "greedy", REPAIRS, drafter="model", options=_FLY),
    Entry("lossy-synthetic", "greedy", REPAIRS, options=_SYNTHETIC),
    # A GPU worker makes its profile run at boot.
    _fault("profile_asserts_the_smaller_budget", "start"),
    Entry("real-transformers-stop-string", "stop-strings", engine="transformers"),
    Entry("repaired", None, REPAIRS),
    Entry("repaired-draft-model", None, REPAIRS, drafter="model"),
    Entry("repaired-with-noise", None, (*REPAIRS, NOISE)),
    Entry("repaired-bfloat16", None, REPAIRS, dtype="bfloat16"),
    Entry("window", None, REPAIRS, **_WINDOW),
    Entry("reasoning", None, REPAIRS, kwargs=REASONING),
    Entry("images", None, REPAIRS, variant="images"),
    Entry("sampled-drafts", None, REPAIRS, drafter="model", options=_SAMPLED_DRAFTS),
    Entry("block", None, REPAIRS, options=_BLOCK),
    Entry("block-sampled-drafts", None, REPAIRS, drafter="model", options=_BLOCK | _SAMPLED_DRAFTS),
    *FAMILIES.values(),
    Entry("adapter", None, REPAIRS, **_ADAPTER),
    Entry("transformers-bfloat16", None, engine=REPAIRED_TRANSFORMERS, dtype="bfloat16"),
    Entry("transformers-assistant", None, engine=REPAIRED_TRANSFORMERS, drafter="model"),
)
ENTRIES = {entry.name: entry for entry in _ENTRIES}
