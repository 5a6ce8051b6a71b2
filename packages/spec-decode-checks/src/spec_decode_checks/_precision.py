"""In 16 bits, a branch's slight fault can hide in the noise. A finer type shows it.

Noise shrinks with the type, and a fault does not. Most branches change no bit, and are spared that.
"""

from collections.abc import Callable

from msgspec.structs import replace

from ._findings.comparison import Comparison
from ._model.errors import UsageError
from ._model.report import exit_code
from ._model.workload import Progress
from ._report.report import Report
from ._session import CutShort, Session

_FINER = {"bfloat16": ("float32", "float16"), "float16": ("float32",)}


def with_a_finer_look(
    report: Report, session: Session, run: Callable[[Session, Progress], Report], progress: Progress
) -> Report:
    judged = session.judged
    if not (session.branch and judged and exit_code(report) != 1 and _finer_types(judged)):
        return report
    if session.answers_as_its_base(_under("the base, on the same requests", progress)):
        return _noted(report, "Every answer is the base's, to the last bit.")
    within = f"The branch changes some answers, within the noise of {judged.identity.setup.dtype}"
    for dtype in _finer_types(judged):
        try:
            finer = run(session.under({"dtype": dtype}), _under(f"in {dtype}", progress))
        except CutShort:
            raise
        except UsageError:  # the reference cannot run in it
            continue
        if any(not finding.known and finding.hunks != [] for finding in finer.findings):
            return _noted(finer, f"{within}. This run is in {dtype}.")
        if _doubts(finer) <= _doubts(report):
            return _noted(report, f"{within}, and of {dtype} too.")
    return _noted(report, f"{within}. No finer type could tell more.")


def _finer_types(judged: Comparison) -> list[str]:
    """None where the user has chosen how finely to look."""
    if "dtype" in judged.candidate.side.kwargs or judged.thresholds.tolerance is not None:
        return []
    refused = "float32" if "no-float32" in judged.identity.capabilities.features else ""
    return [each for each in _FINER.get(judged.identity.setup.dtype or "", ()) if each != refused]


def _doubts(report: Report) -> set[object]:
    rows: set[object] = {row.name for row in report.checks if row.status == "inconclusive"}
    return rows | {(lines.file, lines.first) for lines in report.changes or () if not lines.ran}


def _noted(report: Report, note: str) -> Report:
    return replace(report, notes=[note, *report.notes])


def _under(heading: str, progress: Progress) -> Progress:
    return lambda step, share: progress(f"{heading}: {step}", share)
