"""One of the two engines: how it is started, and what it turns out to be."""

from typing import Any, Literal

import msgspec

from . import STORED_NAMES
from .requests import Completion, Tokens
from .scores import Scores

COMPARED_LOGPROBS = 3  # of each probe, in `first_logprobs`

Role = Literal["reference", "candidate"]
Feature = Literal[
    "text",  # its answers' text is recorded
    "steps",  # it obeys Wait, Abort and `stream`
    "preempt",
    "squeeze",
    "token-budget",
    "choices",
    "json-schema",
    "tools",
    "reasoning",  # it knows where reasoning ends
    "parsers",  # it divides a chat's answer into a `Message`
    "lora",
    "second-lora",  # it makes one of the first
    "images",
    "vllm-parameters",  # those that only vLLM has
    "llm-parameters",  # and those that its server lacks
    "recurrent",  # some of its layers keep a state in place of a KV cache
    "no-float32",  # its kernels for this model take 16 bits only
    "draft-totals",  # an answer without `blocks` has one entry in `drafts` for all its steps
    "text-only",  # it shows no token ids, so characters stand in for them
]


class Side(msgspec.Struct, frozen=True, kw_only=True):
    """A server has a `url`, and an `engine` or `model` only where the user named them."""

    url: str | None = None
    model: str = ""
    engine: str = "vllm"
    speculative_config: dict[str, Any] | None = None
    kwargs: dict[str, Any] = {}
    env: dict[str, str] = {}
    python: str | None = None
    source: str | None = None  # the folder that holds its vLLM
    base: str | None = None  # a commit of that folder, in place of its files
    machine: str = ""  # a digest, which tells a port on another machine from the same engine


class EngineInfo(msgspec.Struct, frozen=True, kw_only=True):
    """What the checks need to know to aim their requests."""

    name: str  # with its version
    model: str
    max_model_len: int
    draft_length: int | None = None
    lookup_range: tuple[int, int] | None = None  # shortest and longest n-gram that is looked up
    # As in vLLM's V2 runner: the latest match counts, and the last token fills up a short draft.
    lookup_pads: bool = False
    vocabulary_size: int | None = None


class Layout(msgspec.Struct, frozen=True, kw_only=True):
    """Lengths at which an engine's behaviour changes, in tokens. None: unknown, or it has none."""

    block_size: int | None = None
    cache_size: int | None = None
    sliding_window: int | None = None
    drafter_context: int | None = None
    longest_prompt: int | None = None  # if it ends short of the context


class Semantics(msgspec.Struct, frozen=True, rename=STORED_NAMES):
    """Where an engine's meanings are not vLLM's. Two of one name agree with each other."""

    name: str = "vllm"
    differs_from_vllm: frozenset[str] = frozenset()  # fields of a request
    # It is known to give none for the tokens that it verifies.
    lacks_draft_logprobs: bool = False
    drafts_shorten_context: bool = False


class Capabilities(msgspec.Struct, frozen=True, kw_only=True, rename=STORED_NAMES):
    features: frozenset[Feature]
    speculates: bool  # also where it may, for all that it shows
    top_logprobs: int  # the most that it does not refuse
    listed_logprobs: int  # how many of those it then returns
    layout: Layout = Layout()
    semantics: Semantics = Semantics()

    @property
    def is_text_only(self) -> bool:
        return "text-only" in self.features

    def sums_up(self, answer: Completion) -> bool:
        """Its one entry in `drafts` stands for all its steps."""
        return "draft-totals" in self.features and answer.blocks is None

    @property
    def unit(self) -> str:
        """What its lengths are counted in."""
        return "characters" if self.is_text_only else "tokens"


class Emulation(msgspec.Struct, frozen=True):
    """Of an engine under interpreted-vllm."""

    gpu: str
    references: tuple[str, ...]  # compiled operations for which torch stood in


class Setup(msgspec.Struct, frozen=True, kw_only=True):
    """What a bug report must say. Empty where an engine does not tell."""

    versions: dict[str, str] = {}
    device: str = ""
    dtype: str = ""
    variables: dict[str, str] = {}
    defaults: dict[str, int] = {}  # arguments that this tool chose
    emulation: Emulation | None = None
    source: str = ""  # from where the engine was imported
    commit: str = ""  # of the checkout that holds it


class Description(msgspec.Struct, frozen=True, kw_only=True):
    """What an engine says of itself."""

    info: EngineInfo
    features: frozenset[Feature]  # what a scenario may hold beside plain requests
    speculates: bool  # False only if it surely does not
    setup: Setup = msgspec.field(default_factory=Setup)
    layout: Layout = Layout()
    semantics: Semantics = Semantics()
    instance: str = ""  # of a server: it changes when that is started again


class Identity(msgspec.Struct, frozen=True, kw_only=True):
    """Enough to tell two models apart, and to ask each for no more than it can do."""

    info: EngineInfo
    capabilities: Capabilities
    probes: tuple[Tokens, ...]
    first_logprobs: tuple[Scores, ...]
    setup: Setup = msgspec.field(default_factory=Setup)
    first_texts: tuple[str, ...] = ()  # in place of the logprobs, of one that is text-only
    instance: str = ""  # of a server's process, if it tells
