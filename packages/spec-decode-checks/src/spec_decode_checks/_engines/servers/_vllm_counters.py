"""A vLLM server's draft counters, from its Prometheus metrics."""

from collections import Counter
from typing import NamedTuple, Self

from prometheus_client.parser import text_string_to_metric_families

_PREFIX = "vllm:spec_decode_num_"
_BY_POSITION = "accepted_tokens_per_pos"
# One accepted of none drafted: a step that the judge will not believe.
_CONTRADICTION = ((0, 1),)


class DraftCounters(NamedTuple):
    totals: Counter[str]
    accepted_by_position: Counter[int]
    are_kept: bool  # a server can be started without its statistics

    @classmethod
    def parse(cls, metrics: str) -> Self:
        """Add up a server's engines. Several counters have a `position`, so the name decides."""
        counters = cls(Counter(), Counter(), "\nvllm:generation_tokens_total" in metrics)
        lines = [line for line in metrics.split("\n") if line.startswith(_PREFIX)]
        for family in text_string_to_metric_families("\n".join(lines)):
            for sample in family.samples:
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

    @property
    def is_v2_only(self) -> bool:
        """The release that dropped the V1 model runner added this counter."""
        return "verified_tokens" in self.totals

    def steps_since(self, before: Self) -> tuple[tuple[int, int], ...]:
        """Steps that give the counters' growth. It does not say which drafts were short."""

        def grown(name: str) -> int:
            return self.totals[name] - before.totals[name]

        length, steps = self.draft_length, grown("drafts")
        verified = grown("verified_tokens" if self.is_v2_only else "draft_tokens")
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
