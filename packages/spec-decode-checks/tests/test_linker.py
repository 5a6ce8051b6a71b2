"""Scripts as text. Other tests run them."""

import builtins
import inspect
import re
import symtable
from pathlib import Path

import pytest

import spec_decode_checks
from spec_decode_checks._engines.registry import BUILT_IN, SERVER_KINDS
from spec_decode_checks._reproducers.linker import link
from spec_decode_checks._reproducers.script import _DATA, _SNIPPETS
from spec_decode_checks._reproducers.snippets import observations

DECLARED = (Path(spec_decode_checks.__file__).parent / "_engines/script_data.py").read_text()
DATA = dict.fromkeys(re.findall(r"(?m)^([A-Z_]+):", DECLARED))
ENGINES = [
    *([f"{folder}.script"] for folder in BUILT_IN.values()),
    *(["_engines.servers._script", f"{folder}.script"] for folder in SERVER_KINDS.values()),
    ["_reproducers.snippets.engine"],
]
JUDGES = ("count_draws", "count_equal_choices", "compare_leads", "measure_acceptance")


def script(engine, steps=(), **aliases):
    data = DATA | {"STEPS": list(steps)}
    return link([_DATA, *_SNIPPETS, *engine], data, aliases, "with_withheld_values")


def undefined(source):
    def used(table):
        own = {symbol.get_name() for symbol in table.get_symbols() if symbol.is_global()}
        return own.union(*map(used, table.get_children()))

    module = symtable.symtable(source, "script", "exec")
    defined = {s.get_name() for s in module.get_symbols() if s.is_assigned() or s.is_imported()}
    return used(module) - defined - set(dir(builtins))


@pytest.mark.parametrize("engine", ENGINES, ids=lambda modules: modules[-1])
def test_a_script_defines_all_that_it_uses_and_imports_nothing_of_ours(engine):
    plans = [{"judge": judge} for judge in JUDGES]
    plans += [{"observe": "ensure_whole", "attempt": "attempt_in_a_child"}]
    plans += [{"judge": "compare_answers", "observe": "logprob"}]
    for aliases in plans:
        source = script(engine, **aliases)
        assert undefined(source) == set()
        assert not re.search(r"(?m)^ *(from|import) (\.|spec_decode_checks)", source)
    assert undefined(script(engine, judge="compare_answers")) == {"observe"}


def test_a_script_holds_only_what_it_reaches():
    plan = {"judge": "compare_answers", "observe": "ending", "generate": "generate_in_steps"}
    source = script([f"{BUILT_IN['vllm']}.script"], [("wait", 0, 1)], **plan)
    defined = set(re.findall(r"def (\w+)", source))
    assert {"wait", "ending"} <= defined
    others = {name for name, _ in inspect.getmembers(observations, inspect.isfunction)} - {"ending"}
    assert not defined & {"abort", "preempt", "ranks", "generate", *JUDGES, *others}
