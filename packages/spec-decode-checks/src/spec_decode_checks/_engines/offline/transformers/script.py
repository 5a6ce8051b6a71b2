"""transformers' part of a reproducer."""

from typing import Any

from ...script_data import CONTEXT, MODEL, PARAMETERS, SETTINGS, SPECULATIVE_CONFIG


def start() -> Any:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

    settings = {k: v for k, v in SETTINGS.items() if k not in ("device", "max_model_len")}
    device = SETTINGS.get("device") or torch.accelerator.current_accelerator(check_available=True)

    def load(name: str) -> Any:
        loaded = AutoModelForCausalLM.from_pretrained(name, **settings)
        return loaded if "device_map" in settings else loaded.to(device or "cpu")

    model, speculation = load(MODEL), dict(SPECULATIVE_CONFIG or {})
    if name := speculation.pop("assistant_model", None):
        assistant = load(name)
        for key in (key for key in speculation if "assistant" in key):
            setattr(assistant.generation_config, key, speculation[key])
        if len({each.config.get_text_config().vocab_size for each in (model, assistant)}) > 1:
            speculation["assistant_tokenizer"] = AutoTokenizer.from_pretrained(name)
        speculation["assistant_model"] = assistant
    eos = model.generation_config.eos_token_id
    model.generation_config = GenerationConfig()  # without the model's own sampling parameters
    eos = [eos] if isinstance(eos, int) else eos or []
    return model, AutoTokenizer.from_pretrained(MODEL), speculation, eos


def tokenize(engine: Any, text: str) -> list[int]:
    return list(engine[1].encode(text))


class Answer:
    def __init__(self, engine: Any, fields: dict[str, Any]) -> None:
        import torch

        model, tokenizer, speculation, eos = engine
        prompt, top, self.mode = map(fields.pop, ("prompt", "logprobs", "logprobs_mode"))
        stops = fields["eos_token_id"] + ([] if fields.pop("ignore_eos") else eos)
        limit = fields["max_new_tokens"] or CONTEXT - len(prompt)
        fields |= {"max_new_tokens": limit, "eos_token_id": stops or None, "pad_token_id": 0}
        fields |= {"output_logits": bool(top), "output_scores": bool(top), **speculation}
        if allowed := fields.pop("allowed_token_ids"):
            fields["prefix_allowed_tokens_fn"] = lambda *_: allowed
        if words := fields.pop("bad_words"):
            fields["bad_words_ids"] = tokenizer(words, add_special_tokens=False).input_ids
        if "stop_strings" in fields or "assistant_tokenizer" in speculation:
            fields["tokenizer"] = tokenizer
        if (seed := fields.pop("seed")) is not None:
            torch.manual_seed(seed)
        ids, fed = torch.tensor([prompt], device=model.device), []
        with model.register_forward_pre_hook(
            lambda _, args, kwargs: fed.append(kwargs["input_ids"].shape[1]), with_kwargs=True
        ):
            self.output = model.generate(
                ids, attention_mask=torch.ones_like(ids), return_dict_in_generate=True, **fields
            )
        self.tokens = self.output.sequences[0, len(prompt) :].tolist()
        self.text = tokenizer.decode(self.tokens)
        has_stopped = any(stop in self.text for stop in fields.get("stop_strings", []))
        has_stopped |= len(self.tokens) < limit or self.tokens[-1] in stops
        self.finish_reason = "stop" if has_stopped else "length"
        self.drafts = [(sum(fed) - len(prompt) - len(fed) + 1, len(self.tokens) - len(fed))]

    @property
    def logprobs(self) -> list[dict[int, float]]:
        given = self.output.logits if self.mode.startswith("raw") else self.output.scores
        rows = [row[0].float() for row in given or []]
        rows = [row.log_softmax(-1) for row in rows] if self.mode.endswith("logprobs") else rows
        return [dict(enumerate(row.tolist())) for row in rows]


def generate(engine: Any, steps: list[Any]) -> list[list[Answer]]:
    return [[Answer(engine, PARAMETERS | request)] for request in steps]
