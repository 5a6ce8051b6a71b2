"""transformers with its own bug repaired: it looks for a stop string at a block's end only."""

import msgspec

from spec_decode_checks._engines.transformers import TransformersEngine


class Repaired(TransformersEngine):
    def _generate_one(self, request):
        answer = super()._generate_one(request)
        for length in range(1, len(answer.tokens) if request.stop else 0):
            [text] = self.decode([answer.tokens[:length]])
            if any(stop in text for stop in request.stop):
                return super()._generate_one(msgspec.structs.replace(request, max_tokens=length))
        return answer
