"""One fault shows in each check that sets its parameter, and is reported for the plainest."""

from collections import defaultdict
from collections.abc import Sequence

from .._checks import EVERY_CHECK
from .._model.requests import fields_set
from .._oracles.request_result import RequestResult


def mark_duplicates(results: Sequence[RequestResult], checks: Sequence[str]) -> None:
    claimed = {kind for name in checks for kind in EVERY_CHECK[name].claims}
    asked = [(r, EVERY_CHECK[name]) for r in results if (name := r.response.check) in checks]
    shown_by = defaultdict(set)
    for result, check in asked:
        for mismatch in result.mismatches:
            shown_by[mismatch.label].add(check.name)
    # A fault is never left to a check that comes later, so one always reports it.
    order = sorted(checks, key=lambda name: EVERY_CHECK[name].is_optional)
    for result, check in asked:
        if not (check.is_optional and result.mismatches):
            continue
        given = fields_set(result.response.request)
        plainer = [
            name
            for name in order[: order.index(check.name)]
            if EVERY_CHECK[name].parameters & given
        ]
        for number, mismatch in enumerate(result.mismatches):
            originals = [name for name in plainer if name in shown_by[mismatch.label]]
            if originals and mismatch.kind not in claimed:
                result.mismatches[number] = mismatch._replace(duplicate_of=originals[0])
