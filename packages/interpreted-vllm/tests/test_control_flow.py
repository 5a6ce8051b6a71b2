"""Programs that run together end as they would one by one, however they part ways."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from interpreted_vllm._ir import control

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)
programs = st.lists(st.tuples(*[st.integers(-3, 9)] * 2, st.integers(1, 3)), min_size=1, max_size=6)


def columns(rows):
    """As in a kernel, a value that all programs share has one entry."""
    return [c[:1] if len(set(c)) == 1 else c for c in np.array(rows).T]


@seeded
@given(programs)
def test_a_loop_with_a_branch_inside(rows):
    lanes = np.arange(4)[None]

    def body(index, total, stop):
        return control.branch(
            (index + stop) % 2 == 0,
            lambda total, index: [total + lanes * index[:, None]],
            (total, index),
            lambda total: [total[:, :1] * 2],
            (total,),
        )

    start, stop, step = columns(rows)
    [found] = control.for_loop(start, stop, step, body, [np.ones((1, 1), int)], [stop])

    for program, (start, stop, step) in enumerate(rows):
        total = np.ones(4, int)
        for i in range(start, stop, step):
            total = total + lanes[0] * i if (i + stop) % 2 == 0 else total[:1].repeat(4) * 2
        assert np.broadcast_to(found, (len(rows), 4))[program].tolist() == total.tolist()
