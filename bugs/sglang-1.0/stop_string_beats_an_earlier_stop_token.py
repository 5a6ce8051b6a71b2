"""A stop string later in a verified block wins over a stop token or EOS before it.

Req.update_finish_state looks for strings in the whole block first.
Give the URL of a server with --speculative-algorithm NGRAM --speculative-num-draft-tokens 4.
"""

import json
import sys
import urllib.request


def post(path, **body):
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(sys.argv[1] + path, json.dumps(body).encode(), headers)
    return json.load(urllib.request.urlopen(request, timeout=600))


def generate(**parameters):
    parameters |= {"temperature": 0, "max_new_tokens": 24}
    return post("/generate", text="The value of the expression is", sampling_params=parameters)


# From now on, the drafter knows this answer.
whole = generate()
tokens = whole["output_ids"]
for end in range(1, len(tokens) - 1):
    stop_token, stop = tokens[end - 1], post("/detokenize", tokens=tokens[: end + 1])["text"]
    expected = generate(stop_token_ids=[stop_token])["output_ids"]
    got = generate(stop_token_ids=[stop_token], stop=[stop])["output_ids"]
    if got != expected:
        break

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
