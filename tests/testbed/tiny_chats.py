"""What the tiny model learns of chat: to reason, then to answer in words, JSON or tool calls."""

import json

from spec_decode_checks._checks import _conversations as asked

END = "<|end|>"
ROLES = [f"<|{role}|>" for role in ("system", "user", "assistant", "tool")]
MARKS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
# vLLM reads these answers with its `deepseek_r1` and `hermes` parsers.
CHAT_TEMPLATE = (
    "{% if tools %}<|system|>{% for tool in tools %}{{ tool.function.name }} {% endfor %}"
    "{% endif %}"
    "{% for message in messages %}<|{{ message.role }}|>{{ message.content or '' }}"
    "{% for call in message.tool_calls or [] %}"
    "<tool_call>{{ {'name': call.function.name, 'arguments': call.function.arguments} | tojson }}"
    "</tool_call>{% endfor %}"
    "{% if message.role == 'assistant' %}" + END + "{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)


def conversations() -> list[str]:
    """The questions of spec-decode-checks, each with its answer."""
    texts = []
    for count in asked.LENGTHS:
        words = asked.words(count)
        save, show = (
            f"<tool_call>{json.dumps({'name': name, 'arguments': {'text': words}})}</tool_call>"
            for name in ("save", "show")
        )
        answers = {
            asked.plain: words,
            asked.as_json: json.dumps({"text": words}),
            asked.one_call: save,
            asked.two_calls: save + show,
        }
        for question, answer in answers.items():
            texts.append(f"{_rendered(question(count))}<think>It is: {words}</think>{answer}{END}")
    return texts


def _rendered(chat) -> str:
    from jinja2 import Environment

    def message_of(message):
        functions = (call["function"] for call in message.get("tool_calls", ()))
        calls = [{"function": f | {"arguments": json.loads(f["arguments"])}} for f in functions]
        return message | {"tool_calls": calls}

    environment = Environment()
    environment.filters["tojson"] = json.dumps  # as in transformers
    return environment.from_string(CHAT_TEMPLATE).render(
        messages=map(message_of, chat.messages), tools=chat.tools, add_generation_prompt=True
    )
