"""Faults that wait for a length, a cache hit, a neighbour or a kind of request."""

import copy

import numpy as np

from .common import SCHEDULER, miss_stops_inside_a_block
from .planting import patch

_LONG_OUTPUT = 200
_PAGE = 128


def _speculates():
    """A function that tells: these faults must leave the reference alone."""
    configs = []

    @patch(f"{SCHEDULER}:Scheduler.__init__")
    def _(original, self, *args, **kwargs):
        original(self, *args, **kwargs)
        configs.append(self.vllm_config.speculative_config)

    return lambda: any(configs)


def _end_blocks_stale(is_hit):
    """Such a block ends with what its buffer held before: its own first token."""

    @patch(f"{SCHEDULER}:Scheduler._update_request_with_output")
    def _(original, self, request, tokens, *args, **kwargs):
        if len(set(tokens)) > 1 and is_hit(request, len(tokens)):
            tokens = [*tokens[:-1], next(token for token in tokens if token != tokens[-1])]
        return original(self, request, tokens, *args, **kwargs)


def _change_arrivals(change):
    @patch(f"{SCHEDULER}:Scheduler.add_request")
    def _(original, self, request):
        if self.vllm_config.speculative_config is not None:
            request.sampling_params = copy.copy(request.sampling_params)
            change(self, request)
        return original(self, request)


def output_buffer_overruns():
    _end_blocks_stale(lambda request, _: request.num_output_tokens > _LONG_OUTPUT)


def first_drafts_get_no_page():
    """The prompt's pages are all that its first verification has."""

    def crosses(request, size):
        end = request.num_tokens
        return request.num_output_tokens == 1 and end <= _PAGE < end + size

    _end_blocks_stale(crosses)


def drafts_miss_the_window():
    """Only for the model with a sliding window."""
    from testbed.tiny_variants import WINDOW

    _end_blocks_stale(lambda r, size: r.num_tokens <= WINDOW < r.num_tokens + size)


def generated_blocks_are_cached_short():
    """A block that verification filled is cached without its last token."""
    verified = set()

    @patch(f"{SCHEDULER}:Scheduler._update_request_with_output")
    def _(original, self, request, tokens, *args, **kwargs):
        full = len(request.block_hashes)
        result = original(self, request, tokens, *args, **kwargs)
        if self.vllm_config.speculative_config is not None:
            verified.update(request.block_hashes[full:])
        return result

    @patch("vllm.v1.core.kv_cache_manager:KVCacheManager.get_computed_blocks")
    def _(original, self, request, *args, **kwargs):
        blocks, cached, *rest = original(self, request, *args, **kwargs)
        is_short = verified & set(request.block_hashes) and 0 < cached < request.num_tokens - 1
        return blocks, cached + bool(is_short), *rest


def late_arrivals_inherit_a_penalty():
    def inherit(scheduler, request):
        if scheduler.running:
            request.sampling_params.repetition_penalty = 1.3

    _change_arrivals(inherit)


def abort_leaves_its_drafts_to_a_neighbour():
    heirs = set()

    @patch(f"{SCHEDULER}:Scheduler.finish_requests")
    def _(original, self, names, *args, **kwargs):
        # The output processor aborts a request that met a stop string, too.
        victims = [self.requests[name] for name in names or () if name in self.requests]
        result = original(self, names, *args, **kwargs)
        if any(not victim.sampling_params.stop for victim in victims):
            heirs.update(request.request_id for request in self.running)
        return result

    _end_blocks_stale(lambda request, _: request.request_id in heirs)


def preemption_forgets_the_penalties():
    speculates = _speculates()

    @patch(f"{SCHEDULER}:Scheduler._preempt_request")
    def _(original, self, request, *args, **kwargs):
        if speculates():
            request.sampling_params.frequency_penalty = 0.0
        return original(self, request, *args, **kwargs)


def chunks_have_one_logprob():
    @patch("vllm.v1.engine.output_processor:RequestState._new_completion_output")
    def _(original, self, *args, **kwargs):
        output = original(self, *args, **kwargs)
        if self.output_kind.name == "DELTA" and output.logprobs:
            output.logprobs = output.logprobs[-1:]
        return output


def choices_share_a_seed():
    speculates = _speculates()

    @patch("vllm.v1.engine.parallel_sampling:ParentRequest._get_child_sampling_params")
    def _(original, self, index):
        return original(self, 0 if speculates() else index)


def prompt_logprobs_lag():
    speculates = _speculates()

    @patch("vllm.v1.engine.logprobs:LogprobsProcessor._update_prompt_logprobs")
    def _(original, self, tensors):
        if speculates():
            tensors = tensors._replace(logprobs=tensors.logprobs.roll(1, 0))
        return original(self, tensors)


def length_is_checked_before_the_stop():
    def is_missed(request, token):
        return request.stop_reason == token and request.max_tokens == request.num_output_tokens + 1

    miss_stops_inside_a_block(is_missed)


def bad_words_lost_beside_a_penalty():
    def lose(_, request):
        if request.sampling_params.presence_penalty:
            request.sampling_params._bad_words_token_ids = None

    _change_arrivals(lose)


def json_runs_past_its_end():
    def is_missed(request, token):
        grammar = request.sampling_params.structured_outputs
        return grammar and grammar.json and token == request.sampling_params.eos_token_id

    miss_stops_inside_a_block(is_missed)


def grammar_misses_a_drafted_mark():
    @patch("vllm.v1.structured_output:StructuredOutputManager._get_constraint_bounds")
    def _(original, self, request, tokens, spec_tokens_committed=False):
        seen = tokens if spec_tokens_committed else [1] * len(tokens)
        return original(self, request, seen, spec_tokens_committed)


def streamed_call_loses_its_end():
    """In a server. A delta with the closing tag and more is taken for the tag alone."""

    @patch("vllm.tool_parsers.hermes_tool_parser:Hermes2ProToolParser.extract_tool_calls_streaming")
    def _(original, self, *args, **kwargs):
        delta = original(self, *args, **kwargs)
        text = kwargs["delta_text"] if "delta_text" in kwargs else args[2]
        has_more = "</tool_call>" in text and not text.startswith("</tool_call>")
        return None if has_more else delta


def images_share_one_cache_key():
    def rename(_, request):
        for feature in request.mm_features:
            feature.identifier = "the image"

    _change_arrivals(rename)


def cache_hit_passes_the_scored_rows():
    speculates = _speculates()

    @patch("vllm.v1.request:Request.get_prefix_cache_hit_limit")
    def _(original, self):
        limit = original(self)
        return None if limit and speculates() else limit


def token_texts_lag_in_a_block():
    """In the flat form alone, since an answer's first fault hides its others."""

    @patch("vllm.v1.engine.logprobs:LogprobsProcessor._decode_rows")
    def _(original, self, token_ids, source):
        is_output = source is self.logprobs and not isinstance(source, list)
        return original(self, np.roll(token_ids, int(is_output), 0), source)


def routed_experts_lag_in_a_block():
    connector = "vllm.distributed.aux_output_connector.connector:InlineAuxOutputSchedulerConnector"

    @patch(f"{connector}.take_output")
    def _(original, self, request, output):
        rows = original(self, request, output)
        is_a_block = rows is not None and request.num_output_tokens > len(rows)
        return np.roll(rows, 1, 0) if is_a_block else rows
