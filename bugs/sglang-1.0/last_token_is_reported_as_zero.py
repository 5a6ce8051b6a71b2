"""A prompt's logprobs name the vocabulary's last token as token 0. It needs no speculation.

logprob_result_processor.py blanks ids from the vocabulary's size less one on.
Give the URL of any server.
"""

import json
import sys
import urllib.request


def post(path, **body):
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(sys.argv[1] + path, json.dumps(body).encode(), headers)
    return json.load(urllib.request.urlopen(request, timeout=600))


def generate(**body):
    return post("/generate", **{"input_ids": [1], "sampling_params": {"max_new_tokens": 1}} | body)


try:
    generate(sampling_params={"logit_bias": {str(2**31): 1}})
except urllib.request.HTTPError as refusal:
    # It names the range of ids.
    last = int(refusal.read().decode().partition("[0, ")[2].partition("]")[0])

expected = [1, last - 1, last]
answer = generate(input_ids=expected, return_logprob=True, logprob_start_len=0)
got = [token for _, token, _ in answer["meta_info"]["input_token_logprobs"]]

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
