"""At the end of the context, all but the first token of the last accepted block are dropped.

The whole block joins the slot's prompt before its tokens are sent, so the first one already finds
the context full. Give the URL of a server that speculates.
"""

import json
import sys
import urllib.request


def send(path, **body):
    data = json.dumps(body).encode() if body else None
    return json.load(urllib.request.urlopen(sys.argv[1] + path, data, timeout=600))


context = send("/props")["default_generation_settings"]["n_ctx"]
greedy = {"temperature": 0, "ignore_eos": True}
# The model's own text, which a drafter is likely to guess.
text = send("/tokenize", content="The value of the expression is")["tokens"]
text += send("/completion", prompt=text, return_tokens=True, **greedy)["tokens"]

expected = list(range(4, 20))
answers = (
    send("/completion", prompt=text[start : start + context - room], **greedy)
    for start, room in enumerate(expected)
)
got = [answer["tokens_predicted"] for answer in answers]

print("expected:", expected)
print("got:     ", got)
sys.exit(int(got != expected))
