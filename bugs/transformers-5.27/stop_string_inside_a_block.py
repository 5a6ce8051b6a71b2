"""Prompt lookup runs on past a stop string that ends inside an accepted block."""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
prompt = tokenizer("one two three four five " * 4 + "one two", return_tensors="pt")
options = {"max_new_tokens": 6, "stop_strings": ["four"], "tokenizer": tokenizer}
expected, got = (
    tokenizer.decode(model.generate(**prompt, **options, **drafts)[0, prompt.input_ids.shape[1] :])
    for drafts in ({}, {"prompt_lookup_num_tokens": 3})
)

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
