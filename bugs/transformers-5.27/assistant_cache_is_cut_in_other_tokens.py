"""With another tokenizer, the assistant's cache is cut by a count of the model's tokens."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

names = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
model, assistant = (AutoModelForCausalLM.from_pretrained(name, dtype="float32") for name in names)
tokenizer, assistant_tokenizer = map(AutoTokenizer.from_pretrained, names)
drafts = {
    "assistant_model": assistant,
    "tokenizer": tokenizer,
    "assistant_tokenizer": assistant_tokenizer,
}
assistant.generation_config.update(num_assistant_tokens=5, assistant_confidence_threshold=0)
# The assistant has a token for each digit, and the model one for each year.
prompt = tokenizer("In 1999, 2000, 2001 and 2002 the", return_tensors="pt")
torch.manual_seed(0)
expected = got = "a sample"
try:
    model.generate(**prompt, do_sample=True, max_new_tokens=60, **drafts)
except RuntimeError as error:
    got = repr(error)

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
