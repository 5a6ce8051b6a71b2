"""On a CPU or XPU, every token after the first is greedy under speculation, without a warning.

_verify_uses_greedy in eagle_utils.py is true there for any request.
Give the URL of a server with --speculative-algorithm NGRAM --speculative-num-draft-tokens 4.
"""

import json
import sys
import urllib.request


def post(path, **body):
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(sys.argv[1] + path, json.dumps(body).encode(), headers)
    return json.load(urllib.request.urlopen(request, timeout=600))


parameters = {"temperature": 100, "max_new_tokens": 21, "ignore_eos": True}
logprobs = {"return_logprob": True, "top_logprobs_num": 1}
meta = post("/generate", text="The value", sampling_params=parameters, **logprobs)["meta_info"]
pairs = list(zip(meta["output_token_logprobs"], meta["output_top_logprobs"], strict=True))[1:]
greedy = sum(chosen[1] == best[1] for chosen, [best] in pairs)

print("expected: hardly any likeliest token at temperature 100")
print(f"got:      {greedy} of {len(pairs)}")
sys.exit(int(greedy == len(pairs)))
