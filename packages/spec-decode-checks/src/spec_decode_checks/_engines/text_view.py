"""An engine with token ids, made to answer as one without does, so that the two can be compared."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from .._model.case import changed
from .._model.requests import Chat, Completion, Prompt, Refusal, Request, Tokens
from .._model.scenario import Event, Finished, Refused, Scenario, Trace, submits
from .._model.scores import Scores
from .._model.side import Description, Layout
from .._model.text_only import (
    CHARACTERS,
    TextToken,
    TokenizedText,
    as_text,
    as_tokens,
    beyond_the_protocol,
)
from .interface import Driver


def chat_as_text(prompt: Prompt | Chat) -> str | Refusal:
    """What its messages say, since the text of a template is not known."""
    if isinstance(prompt, str):
        return prompt
    messages = prompt.messages if isinstance(prompt, Chat) else prompt
    said = [message.get("content") or "" for message in messages]
    if getattr(prompt, "tools", ()) or not all(isinstance(text, str) for text in said):
        return Refusal("a completion takes no tools or images")
    return "\n\n".join(filter(None, said))


class TextView(Driver):
    def __init__(self, engine: Driver) -> None:
        self._engine = engine
        self._pieces: dict[int, str] = {}

    def describe(self) -> Description:
        own = self._engine.describe()
        info = replace(own.info, vocabulary_size=CHARACTERS, lookup_range=None)
        features = own.features & {"steps", "draft-totals"} | {"text-only"}
        return replace(own, info=info, features=features, layout=Layout())

    def tokenize(self, prompts: Sequence[Prompt | Chat]) -> list[Tokens | Refusal]:
        return [t if isinstance(t, Refusal) else as_tokens(t) for t in map(chat_as_text, prompts)]

    def decode(self, spans: Sequence[Tokens]) -> list[str]:
        return list(map(as_text, spans))

    def run(self, scenario: Scenario) -> Trace:
        requests = [submit.request for submit in submits(scenario)]
        prompts = self._engine.tokenize([as_text(request.prompt) for request in requests])
        sent, refused = [], {}
        for number, (request, prompt) in enumerate(zip(requests, prompts, strict=True)):
            if lacking := beyond_the_protocol(request):
                prompt = Refusal(f"OpenAI's protocol has no {lacking[0]}")
            if isinstance(prompt, Refusal):
                refused[number] = Refused(number, prompt.reason)
                # It keeps its place, since steps name requests by their number.
                sent.append(Request(prompt=(1,), max_tokens=1))
            else:
                sent.append(replace(request, prompt=prompt, ignore_eos=False))
        trace = self._engine.run(changed(scenario, lambda number, _: sent[number]))
        self._learn([event.completion for event in trace if isinstance(event, Finished)])

        def shown(event: Event) -> Event:
            if not isinstance(event, Finished):
                return event
            return refused.get(event.request) or self._as_text_only(sent[event.request], event)

        return tuple(map(shown, trace))

    def score(self, pairs: Sequence[tuple[Tokens, Tokens]], top: int) -> list[Scores | Refusal]:
        return [Refusal("text does not say which tokens to score")] * len(pairs)

    def close(self) -> None:
        self._engine.close()

    def _learn(self, answers: Sequence[Completion]) -> None:
        listed = (a.logprobs.ids.ravel().tolist() for a in answers if a.logprobs is not None)
        named = {token for ids in (*listed, *(a.tokens for a in answers)) for token in ids}
        if new := sorted(named - self._pieces.keys() - {-1}):
            self._pieces.update(zip(new, self._engine.decode([(t,) for t in new]), strict=True))

    def _as_text_only(self, request: Request, finished: Finished) -> Finished:
        answer = finished.completion
        text = self._without_its_ending(request, answer)
        tokenized = TokenizedText(
            len(request.prompt), len(answer.tokens), tuple(self._text_tokens(answer))
        )
        shown = replace(answer, tokens=as_tokens(text), text=text, logprobs=None, blocks=None)
        return Finished(finished.request, shown, tokenized=tokenized)

    def _without_its_ending(self, request: Request, answer: Completion) -> str:
        """A server leaves out the EOS and a stop string, which some engines keep."""
        if answer.finish_reason != "stop" or not answer.tokens:
            return answer.text
        text, last = answer.text, self._pieces[answer.tokens[-1]]
        found = (
            text.find(stop, max(len(text) - len(last) - len(stop) + 1, 0)) for stop in request.stop
        )
        if places := [place for place in found if place >= 0]:
            return text[: min(places)]
        return text.removesuffix(last) if last.startswith(("<", "[")) else text

    def _text_tokens(self, answer: Completion) -> Iterator[TextToken]:
        if (scores := answer.logprobs) is None:
            return
        rows = zip(scores.ids.tolist(), scores.values.tolist(), strict=True)
        for token, chosen, (ids, values) in zip(answer.tokens, scores.chosen, rows, strict=False):
            listed = [(self._pieces[t], v) for t, v in zip(ids, values, strict=True) if t >= 0]
            yield TextToken(self._pieces[token], float(chosen), dict(reversed(listed)))
