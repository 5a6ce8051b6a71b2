"""One fault shows in each check that sets its parameter, and is reported for the plainest."""

from collections import defaultdict
from collections.abc import Sequence

from .._checks import EVERY_CHECK
from .._model.requests import fields_set
from .._oracles.judgement import Judgement


def mark_echoes(judgements: Sequence[Judgement], checks: Sequence[str]) -> None:
    claimed = {kind for name in checks for kind in EVERY_CHECK[name].claims}
    asked = [(j, EVERY_CHECK[name]) for j in judgements if (name := j.exchange.check) in checks]
    shown_by = defaultdict(set)
    for judgement, check in asked:
        for problem in judgement.problems:
            shown_by[problem.label].add(check.name)
    # A fault is never left to a check that comes later, so one always reports it.
    order = sorted(checks, key=lambda name: EVERY_CHECK[name].is_optional)
    for judgement, check in asked:
        if not (check.is_optional and judgement.problems):
            continue
        given = fields_set(judgement.exchange.request)
        plainer = [
            name
            for name in order[: order.index(check.name)]
            if EVERY_CHECK[name].parameters & given
        ]
        for number, problem in enumerate(judgement.problems):
            echoed = [name for name in plainer if name in shown_by[problem.label]]
            if echoed and problem.kind not in claimed:
                judgement.problems[number] = problem._replace(echoes=echoed[0])
