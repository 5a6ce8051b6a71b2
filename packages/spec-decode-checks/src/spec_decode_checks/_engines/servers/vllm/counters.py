"""A vLLM server's counters, from its Prometheus metrics."""

from collections import Counter
from typing import NamedTuple, Self

import msgspec
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from ...._model.scenario import Counted
from ...._model.side import Layout

_PREFIX = "vllm:spec_decode_num_"
_BY_POSITION = "accepted_tokens_per_pos"
# One accepted of none drafted: a step that the judge will not believe.
_CONTRADICTION = ((0, 1),)


class Counters(NamedTuple):
    drafts: "DraftCounters"
    totals: Counted
    layout: Layout
    has_recurrent_state: bool

    @classmethod
    def parse(cls, metrics: str) -> Self:
        def total(name: str) -> int | None:
            samples = _samples(metrics, f"vllm:{name}_total")
            ended = (s for s in samples if s.labels.get("finished_reason") != "abort")
            return sum(int(sample.value) for sample in ended) if samples else None

        def setting(name: str) -> int:
            given = (s.labels.get(name, "") for s in _samples(metrics, "vllm:cache_config_info"))
            return next((int(value) for value in given if value.isdigit()), 0)

        block = setting("block_size")
        return cls(
            DraftCounters.parse(metrics),
            Counted(
                cached_tokens=total("prefix_cache_hits"),
                preemptions=total("num_preemptions"),
                completed=total("request_success"),
            ),
            Layout(
                block_size=block or None,
                cache_size=block * setting("num_gpu_blocks") or None,
                sliding_window=setting("sliding_window") or None,
            ),
            has_recurrent_state=bool(setting("mamba_block_size")),
        )

    def counted_since(self, before: Self) -> Counted:
        now, then = msgspec.structs.asdict(self.totals), msgspec.structs.asdict(before.totals)
        return Counted(**{k: v - (then[k] or 0) for k, v in now.items() if v is not None})


class DraftCounters(NamedTuple):
    totals: Counter[str]
    accepted_by_position: Counter[int]
    are_kept: bool  # a server can be started without its statistics

    @classmethod
    def parse(cls, metrics: str) -> Self:
        """Add up a server's engines. Several counters have a `position`, so the name decides."""
        counters = cls(Counter(), Counter(), "\nvllm:generation_tokens_total" in metrics)
        for sample in _samples(metrics, _PREFIX):
            name = sample.name.removeprefix(_PREFIX)
            if name == f"{_BY_POSITION}_total":
                position = int(sample.labels["position"])
                counters.accepted_by_position[position] += int(sample.value)
            elif name.endswith("_total"):
                counters.totals[name.removesuffix("_total")] += int(sample.value)
        return counters

    @property
    def draft_length(self) -> int:
        return len(self.accepted_by_position)

    def steps_since(self, before: Self) -> tuple[tuple[int, int], ...]:
        """Steps that give the counters' growth. It does not say which drafts were short."""

        def grown(name: str) -> int:
            return self.totals[name] - before.totals[name]

        length, steps = self.draft_length, grown("drafts")
        verified = grown("verified_tokens" if "verified_tokens" in self.totals else "draft_tokens")
        by_position = [
            self.accepted_by_position[n] - before.accepted_by_position[n] for n in range(length)
        ]
        reached = [steps, *by_position, 0]
        if reached != sorted(reached, reverse=True) or not (
            sum(by_position) == grown("accepted_tokens") <= verified <= steps * length
        ):
            return _CONTRADICTION
        accepted = [n for n in range(length + 1) for _ in range(reached[n] - reached[n + 1])]
        drafted = accepted.copy()
        rejected = verified - sum(accepted)
        for _ in range(length):
            for step, size in enumerate(drafted):
                if rejected > 0 and size < length:
                    drafted[step] += 1
                    rejected -= 1
        return tuple(zip(drafted, accepted, strict=True))


def _samples(metrics: str, prefix: str) -> list[Sample]:
    lines = "\n".join(line for line in metrics.split("\n") if line.startswith(prefix))
    return [sample for family in text_string_to_metric_families(lines) for sample in family.samples]
