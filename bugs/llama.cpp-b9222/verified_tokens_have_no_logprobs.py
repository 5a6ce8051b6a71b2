"""Each token of a verified block has a logprob of 0, and no list of the likeliest.

Give the URL of a server that speculates.
"""

import json
import sys
import urllib.request

body = {"prompt": "red fish, blue fish, " * 6, "max_tokens": 8, "temperature": 0, "n_probs": 2}
request = urllib.request.Request(sys.argv[1] + "/completion", json.dumps(body).encode())
answer = json.load(urllib.request.urlopen(request, timeout=600))

got = [len(position["top_logprobs"]) for position in answer["completion_probabilities"]]
expected = [2] * len(got)

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
