"""transformers' `generate`, with prompt lookup or an assistant model."""

from collections.abc import Sequence
from typing import Any

from ...._model.errors import RefusedArguments, UsageError
from ...._model.requests import Completion, Refusal, Request, Tokens, fields_set
from ...._model.scores import Scores
from ...._model.side import EngineInfo, Semantics
from ...interface import Engine
from ...setup import device_name
from .._huggingface import WithTokenizer
from .params import TAKES, generate_arguments

_USUAL_CONTEXT = 1024


class _Steps:
    """A streamer and a forward hook, which together see each draft and what came of it."""

    def __init__(self) -> None:
        self.fed: list[int] = []
        self.emitted: list[int] = []

    def before_forward(self, _model: Any, _args: Any, kwargs: dict[str, Any]) -> None:
        self.fed.append(kwargs["input_ids"].shape[1])

    def put(self, tokens: Any) -> None:
        self.emitted.append(tokens.numel())

    def end(self) -> None:
        pass

    @property
    def blocks(self) -> tuple[int, ...]:
        return tuple(self.emitted[1:])  # the first is the prompt

    @property
    def drafts(self) -> tuple[tuple[int, int], ...]:
        drafted = [self.fed[0] - self.emitted[0], *(fed - 1 for fed in self.fed[1:])]
        steps = zip(drafted, self.blocks, strict=False)
        return tuple((draft, block - 1) for draft, block in steps if draft)


def _import() -> str:
    import torch
    from transformers import GenerationMixin, PreTrainedModel  # noqa: F401

    return getattr(torch.accelerator.current_accelerator(), "type", "cpu")


class TransformersEngine(WithTokenizer, Engine):
    imports, _package = (_import,), "transformers"
    # vLLM also bans a word with a space before it, and holds back a stop string.
    _semantics = Semantics("transformers", frozenset({"bad_words", "min_tokens"}))

    def __init__(
        self,
        model: str,
        speculative_config: dict[str, Any] | None,
        device: str | None = None,
        max_model_len: int | None = None,
        **kwargs: Any,
    ):
        try:
            import torch
            from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig
        except ModuleNotFoundError as error:
            raise UsageError(
                f"cannot import transformers ({error}): install torch and transformers, "
                "or this package with its [transformers] extra"
            ) from error
        place = device or torch.accelerator.current_accelerator(check_available=True) or "cpu"

        def load(name: str) -> Any:
            loaded = AutoModelForCausalLM.from_pretrained(name, **kwargs)
            return loaded if "device_map" in kwargs else loaded.to(place)

        self._speculation = dict(speculative_config or {})
        known = {"assistant_model", *GenerationConfig().to_dict()}
        if unknown := sorted(self._speculation.keys() - known):
            raise UsageError(
                f"`generate` has no argument {unknown[0]!r}: use a speculative config such as "
                '{"prompt_lookup_num_tokens": 3} or {"assistant_model": "NAME"}'
            )
        try:
            shared = {
                name: kwargs[name] for name in kwargs.keys() & {"revision", "trust_remote_code"}
            }
            self._tokenizer = AutoTokenizer.from_pretrained(model, **shared)
            self._model = load(model)
            if "assistant_model" in self._speculation:
                assistant = load(self._speculation["assistant_model"])
                # transformers reads these from the assistant's own config.
                for name, value in self._speculation.items():
                    if "assistant" in name and name != "assistant_model":
                        setattr(assistant.generation_config, name, value)
                if _vocabulary(assistant) != _vocabulary(self._model):
                    self._speculation["tokenizer"] = self._tokenizer
                    self._speculation["assistant_tokenizer"] = AutoTokenizer.from_pretrained(
                        self._speculation["assistant_model"], **shared
                    )
                self._speculation["assistant_model"] = assistant
        except (ValueError, TypeError, OSError, AttributeError) as error:
            raise RefusedArguments(f"transformers cannot load the model: {error}") from error
        self._name = model
        dtype = str(self._model.dtype).removeprefix("torch.")
        self._hardware = {"device": device_name(self._model.device), "dtype": dtype}
        eos = self._model.generation_config.eos_token_id
        self._eos: list[int] = [eos] if isinstance(eos, int) else eos or []
        # The model's own defaults would add sampling parameters that no request asked for.
        self._model.generation_config = GenerationConfig()
        config = self._model.config.get_text_config()
        self._context = max_model_len or getattr(config, "max_position_embeddings", _USUAL_CONTEXT)

    def info(self) -> EngineInfo:
        import transformers

        looked_up = self._speculation.get("prompt_lookup_num_tokens")
        return EngineInfo(
            name=f"transformers {transformers.__version__}",
            model=self._name,
            max_model_len=self._context,
            draft_length=looked_up or self._speculation.get("num_assistant_tokens"),
            lookup_range=(1, self._speculation.get("max_matching_ngram_size", 2))
            if looked_up
            else None,
            vocabulary_size=self._model.get_input_embeddings().num_embeddings,
        )

    def generate(self, requests: Sequence[Request]) -> list[Completion | Refusal]:
        # Assisted generation takes one sequence at a time.
        return [self._generate_one(request) for request in requests]

    def score(self, pairs: Sequence[tuple[Tokens, Tokens]], top: int) -> list[Scores | Refusal]:
        import torch

        results: list[Scores | Refusal] = []
        for prompt, tokens in pairs:
            with torch.inference_mode():
                ids = torch.tensor([prompt + tokens], device=self._model.device)
                # A long prompt's logits would take gigabytes.
                kept = len(tokens) + 1
                logits = self._model(input_ids=ids, logits_to_keep=kept).logits[0, -kept:-1]
                results.append(_scores(tokens, logits.float().log_softmax(-1), top))
        return results

    def _generate_one(self, request: Request) -> Completion | Refusal:
        import torch

        if lacking := sorted(fields_set(request) - TAKES):
            return Refusal(f"transformers has no {lacking[0]}")
        ids = torch.tensor([request.prompt], device=self._model.device)
        arguments = self._arguments(request)
        steps = _Steps()
        hook = self._model.register_forward_pre_hook(steps.before_forward, with_kwargs=True)
        try:
            with torch.random.fork_rng(enabled=request.seed is not None):
                if request.seed is not None:
                    torch.manual_seed(request.seed)
                output = self._model.generate(
                    ids, attention_mask=torch.ones_like(ids), streamer=steps, **arguments
                )
        except torch.OutOfMemoryError:
            return Refusal("the device has no memory for it: give --max-length")
        except ValueError as error:
            if steps.fed:
                raise
            return Refusal(str(error))
        finally:
            hook.remove()
        tokens = tuple(output.sequences[0, len(request.prompt) :].tolist())
        text = self._tokenizer.decode(list(tokens))
        stopped = (
            len(tokens) < arguments["max_new_tokens"]
            or tokens[-1] in (arguments["eos_token_id"] or ())
            or any(stop in text for stop in request.stop)
        )
        logprobs = None
        if request.logprobs and tokens:
            raw = request.logprobs_mode.startswith("raw")
            values = torch.cat(output.logits if raw else output.scores).float()
            if request.logprobs_mode.endswith("logprobs"):
                values = values.log_softmax(-1)
            logprobs = _scores(tokens, values, request.logprobs)
        return Completion(
            tokens=tokens,
            text=text,
            finish_reason="stop" if stopped else "length",
            logprobs=logprobs,
            drafts=steps.drafts,
            blocks=steps.blocks,
        )

    def _arguments(self, request: Request) -> dict[str, Any]:
        stop_tokens = [*request.stop_token_ids, *(() if request.ignore_eos else self._eos)]
        arguments = generate_arguments(request) | {
            "max_new_tokens": request.max_tokens or self._context - len(request.prompt),
            "eos_token_id": stop_tokens or None,
            "pad_token_id": 0,
            "return_dict_in_generate": True,
            "output_logits": bool(request.logprobs),
            "output_scores": bool(request.logprobs),
            **self._speculation,
        }
        if request.allowed_token_ids:
            arguments["prefix_allowed_tokens_fn"] = lambda *_: list(request.allowed_token_ids or ())
        if request.bad_words:
            arguments["bad_words_ids"] = [
                self._tokenizer.encode(word, add_special_tokens=False) for word in request.bad_words
            ]
        if request.stop:
            arguments["tokenizer"] = self._tokenizer
        return arguments


DRIVER = TransformersEngine


def _vocabulary(model: Any) -> int:
    """transformers takes another size to mean another tokenizer."""
    return int(model.config.get_text_config().vocab_size)


def _scores(tokens: Tokens, values: Any, top: int) -> Scores:
    best = values.topk(min(top, values.shape[1]))
    rows = [
        dict(zip(ids, row, strict=True))
        for ids, row in zip(best.indices.tolist(), best.values.tolist(), strict=True)
    ]
    for row, token, distribution in zip(rows, tokens, values, strict=False):
        row[token] = float(distribution[token])
    return Scores.from_mappings(tokens, rows, top)
