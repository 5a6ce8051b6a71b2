"""transformers with its own bug repaired: it looks for a stop string at a block's end only."""

import msgspec

from spec_decode_checks import Refusal
from spec_decode_checks._engines.offline.transformers.driver import TransformersEngine


class Repaired(TransformersEngine):
    def _generate_one(self, request):
        answer = super()._generate_one(request)
        if not request.stop or isinstance(answer, Refusal):
            return answer
        for length in range(1, len(answer.tokens)):
            # As in transformers, a stop string may begin in the prompt.
            tokens = request.prompt + answer.tokens[:length]
            before, text = self.decode([tokens[:-1], tokens])
            if any(stop in text[max(len(before) - len(stop) + 1, 0) :] for stop in request.stop):
                cut = super()._generate_one(msgspec.structs.replace(request, max_tokens=length))
                return msgspec.structs.replace(cut, finish_reason="stop")
        return answer
