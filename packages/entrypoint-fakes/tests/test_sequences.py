"""A seeded property test of nested scopes."""

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from entrypoint_fakes import FakeEntryPoints


def test_any_sequence_of_add_hide_and_exit(here, running_worker):
    groups = st.sampled_from(["pytest11", "demo"])
    entry_names = st.sampled_from(["entrypoint_fakes", "a", "b"])
    snippet = """
        from importlib.metadata import distributions
        result = sorted(
            ((e.group, e.name), e.value)
            for dist in distributions() for e in dist.entry_points
            if e.group in ("pytest11", "demo")
        )
    """
    installed = dict(here(snippet))

    class Scopes(RuleBasedStateMachine):
        """The model is a stack of dictionaries."""

        def __init__(self):
            super().__init__()
            self.scopes, self.expected, self.added = [], [installed], 0
            self.enter()

        @rule()
        def enter(self):
            self.scopes.append(FakeEntryPoints().__enter__())
            self.expected.append(dict(self.expected[-1]))

        @precondition(lambda self: self.scopes)
        @rule(group=groups, name=entry_names)
        def add(self, group, name):
            self.added += 1
            value = f"fake:number{self.added}"
            if self.expected[-1].get((group, name), "").startswith("fake:"):
                with pytest.raises(ValueError, match="faked already"):
                    self.scopes[-1].add(group, name, value)
            else:
                self.scopes[-1].add(group, name, value)
                self.expected[-1][group, name] = value

        @precondition(lambda self: self.scopes)
        @rule(group=groups, name=st.none() | entry_names)
        def hide(self, group, name):
            self.scopes[-1].hide(group, name)
            for key in list(self.expected[-1]):
                if key == (group, name or key[1]):
                    del self.expected[-1][key]

        @precondition(lambda self: self.scopes)
        @rule()
        def exit(self):
            self.scopes.pop().__exit__()
            self.expected.pop()

        @invariant()
        def both_processes_agree_with_the_model(self):
            assert here(snippet) == running_worker(snippet) == sorted(self.expected[-1].items())

        def teardown(self):
            while self.scopes:
                self.exit()
            self.both_processes_agree_with_the_model()

    run_state_machine_as_test(
        Scopes,
        settings=settings(
            max_examples=12,
            stateful_step_count=12,
            derandomize=True,
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
