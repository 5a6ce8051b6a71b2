"""Repetitive prompts get drafts accepted, open ones get them rejected, and short answers end."""

from .._engine import Prompt


def _chat(text: str) -> Prompt:
    return [{"role": "user", "content": text}]


BUILTIN_PROMPTS: tuple[Prompt, ...] = (
    "The tide comes in and the tide goes out. The tide comes in and the tide goes out. The tide",
    _chat("Copy this sentence and say nothing else: The kettle is on the stove."),
    "def area(width, height):\n    return width * height\n\ndef perimeter(width, height):\n",
    "The oldest bridge in the valley was built by",
    "0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 1, 0, 0,",
    "If the object is a class, the value of the name is the class. If the object is a",
    _chat("What colour is grass? Answer in one short sentence."),
    '[{"id": 1, "open": true}, {"id": 2, "open": false}, {"id": 3,',
    "A function can be called with keyword arguments, in which case",
    "red apple, green apple, red pear, green pear, red plum,",
    _chat("Repeat after me, once: I packed a map, a lamp and a coat."),
    "Nobody on the night train could explain why",
    "Q: What is two plus two?\nA: Four.\nQ: What is two plus three?\nA:",
    "la la la la la la la la la la la la",
    "When an exception is raised, the statement ends. When an exception is not",
    "Der Zug nach Köln fährt um acht. Der Zug nach Bonn fährt",
    "for row in table:\n    for cell in row:\n        print(cell)\nfor row in",
    "Monday: rain. Tuesday: rain. Wednesday: sun. Thursday:",
    "Three things to know before you bake bread:",
    "The method returns the value of the attribute, and the method returns",
)
QUICK_PROMPTS = BUILTIN_PROMPTS[:10]
