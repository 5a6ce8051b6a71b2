"""Of two stop strings in one verified block, the first in the list wins, though it comes later.

Req._check_str_based_finish returns at the first that occurs anywhere in the block.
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
    earlier, later = (post("/detokenize", tokens=tokens[:n])["text"] for n in (end, end + 1))
    expected = generate(stop=[earlier, later])["output_ids"]
    got = generate(stop=[later, earlier])["output_ids"]
    if got != expected:
        break

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
