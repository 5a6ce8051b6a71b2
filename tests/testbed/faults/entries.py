"""The catalogue: each fault with the check that must catch it, and each correct engine."""

from dataclasses import dataclass

from testbed.engine import NGRAM, draft_model

REPAIRS = ("controls:repair_expansion", "controls:repair_empty_top_k", "controls:repair_min_tokens")
REPAIRED_TRANSFORMERS = "testbed.faults.transformers_engine:Repaired"
NOISE = "controls:batch_dependent_noise"


@dataclass(frozen=True)
class Entry:
    name: str
    caught_by: str | None  # None: a correct engine
    plugins: tuple[str, ...]
    drafter: str = "ngram"
    engine: str = "vllm"
    dtype: str = "float32"
    timeout: float = 600

    def speculative_config(self, model):
        if self.engine != "vllm":
            lookup = {"prompt_lookup_num_tokens": 3}
            assistant = {"assistant_model": model.draft, "num_assistant_tokens": 3}
            return lookup if self.drafter == "ngram" else assistant
        return NGRAM if self.drafter == "ngram" else draft_model(model)


def _fault(plugin, caught_by, *, suffix="", extra=(), **settings):
    name = plugin.partition(":")[2].replace("_", "-") + suffix
    return Entry(name, caught_by, (*REPAIRS, *extra, plugin), **settings)


def _real_bug(name, caught_by, left_out):
    return Entry(name, caught_by, tuple(repair for repair in REPAIRS if left_out not in repair))


SAMPLING_FAULTS = (
    _fault("sampling:lenient_acceptance", "sampling"),
    _fault("sampling:strict_acceptance", "sampling"),
    _fault("sampling:resample_from_target", "sampling"),
    _fault("sampling:recover_the_likeliest", "sampling"),
    _fault("sampling:temperature_ignored", "sampling"),
    _fault("sampling:neighbours_temperature", "sampling"),
    _fault("sampling:top_k_ignored", "sampling"),
    _fault("sampling:top_p_ignored", "sampling"),
    _fault("sampling:one_draw_a_block", "sampling"),
    _fault("sampling:seeded_draws_repeat", "sampling"),
    _fault("sampling:greedy_bonus", "sampling"),
)
_ENTRIES = (
    Entry("repaired", None, REPAIRS),
    Entry("repaired-draft-model", None, REPAIRS, drafter="model"),
    Entry("repaired-with-noise", None, (*REPAIRS, NOISE)),
    Entry("repaired-bfloat16", None, REPAIRS, dtype="bfloat16"),
    Entry("transformers-bfloat16", None, (), engine=REPAIRED_TRANSFORMERS, dtype="bfloat16"),
    Entry("transformers-assistant", None, (), engine=REPAIRED_TRANSFORMERS, drafter="model"),
    Entry("real-transformers-stop-string", "stop-strings", (), engine="transformers"),
    _real_bug("real-unset-temperatures", "sampling", "expansion"),
    _real_bug("real-empty-top-k", "sampling", "empty_top_k"),
    _real_bug("real-min-tokens-bonus", "min-tokens", "min_tokens"),
    *SAMPLING_FAULTS,
    _fault("sampling:lenient_acceptance", "sampling", suffix="-draft-model", drafter="model"),
    _fault("sampling:lenient_acceptance", "sampling", suffix="-with-noise", extra=[NOISE]),
    _fault("verification:near_miss_accepted", "greedy"),
    _fault("verification:bonus_from_the_row_before", "greedy"),
    _fault("verification:logits_one_percent_off", "logprobs"),
    _fault("verification:logprobs_assume_equal_drafts", "logprobs"),
    _fault("verification:logprobs_shift_in_chunked_prefill", "logprobs"),
    _fault("verification:ranks_one_too_high", "logprobs"),
    _fault("verification:raw_logprobs_penalised", "logprobs"),
    _fault("verification:processed_logprobs_raw", "logprobs"),
    _fault("verification:logits_mode_gives_logprobs", "logprobs"),
    _fault("parameters:penalties_miss_the_block", "penalties"),
    _fault("parameters:bonus_misses_the_block", "penalties"),
    _fault("parameters:repetition_penalty_ignored", "penalties"),
    _fault("parameters:allowed_tokens_ignored", "allowed-tokens"),
    _fault("parameters:bad_words_ignored", "bad-words"),
    _fault("parameters:logit_bias_dropped", "logit-bias"),
    _fault("parameters:grammar_misses_the_bonus", "structured-output"),
    _fault("parameters:stop_token_missed", "stop-tokens"),
    _fault("parameters:stop_string_missed", "stop-strings"),
    _fault("parameters:eos_missed", "eos"),
    _fault("parameters:max_tokens_overshot", "max-tokens"),
    _fault("parameters:min_tokens_ignored", "min-tokens"),
    _fault("parameters:context_ends_early", "max-model-len"),
    _fault("verification:profile_asserts_the_smaller_budget", "token-budget"),
    _fault("verification:full_batch_overflows", "token-budget"),
    _fault("verification:hang_on_allowed_tokens", "allowed-tokens", timeout=45),
)
ENTRIES = {entry.name: entry for entry in _ENTRIES}
