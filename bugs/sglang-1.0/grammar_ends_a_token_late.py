"""With ignore_eos, a grammar that ends on the first token now and then gets a second one.

The prefill's result is checked for an ending before the grammar has seen its token, unless a
later batch was sampled in between. It needs no speculation. Give the URL of any server.
"""

import json
import sys
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor


def post(path, **body):
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(sys.argv[1] + path, json.dumps(body).encode(), headers)
    return json.load(urllib.request.urlopen(request, timeout=600))


def generate(**parameters):
    parameters |= {"temperature": 0, "max_new_tokens": 8}
    return post("/generate", text="The value", sampling_params=parameters)["output_ids"]


def lengths(ignore_eos):
    def length(_):
        return len(generate(regex="[a-z]*", logit_bias={eos: 100}, ignore_eos=ignore_eos))

    with ThreadPoolExecutor(16) as pool:
        return dict(Counter(pool.map(length, range(96))))


eos = generate(regex="a")[-1]
expected, got = lengths(ignore_eos=False), lengths(ignore_eos=True)

print("expected: answers by length", expected)
print("got:      answers by length", got)
sys.exit(int(got != expected))
