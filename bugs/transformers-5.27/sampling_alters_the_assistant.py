"""One sampled call with another tokenizer changes the assistant's head and embedding for good."""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

names = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
model, assistant = (AutoModelForCausalLM.from_pretrained(name, dtype="float32") for name in names)
tokenizer, assistant_tokenizer = map(AutoTokenizer.from_pretrained, names)
drafts = {
    "assistant_model": assistant,
    "tokenizer": tokenizer,
    "assistant_tokenizer": assistant_tokenizer,
}
own = {**assistant_tokenizer("The tide comes in", return_tensors="pt"), "max_new_tokens": 5}
expected = assistant.generate(**own)[0].tolist()
model.generate(
    **tokenizer("Hello", return_tensors="pt"), do_sample=True, max_new_tokens=2, **drafts
)
try:
    got = assistant.generate(**own)[0].tolist()
except (RuntimeError, IndexError) as error:
    got = repr(error)

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
