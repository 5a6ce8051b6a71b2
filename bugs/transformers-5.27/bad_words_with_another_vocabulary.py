"""bad_words_ids sizes its bias for the assistant's vocabulary, and then meets the model's."""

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
options = {**tokenizer("The tide comes in", return_tensors="pt"), "max_new_tokens": 5}
expected = model.generate(**options, bad_words_ids=[[100]])[0].tolist()
try:
    got = model.generate(**options, bad_words_ids=[[100]], **drafts)[0].tolist()
except RuntimeError as error:
    got = repr(error)

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
