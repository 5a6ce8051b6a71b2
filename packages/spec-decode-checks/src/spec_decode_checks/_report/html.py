"""The report as one page, with no script and nothing to fetch."""

import jinja2

from .._model.report import Result
from . import charts, wording


def page(report: Result) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("spec_decode_checks", "_report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    drawn = (
        charts.failure_chart(report.coverage),
        charts.gap_chart(report.noise),
        charts.acceptance_chart(report.acceptance),
        charts.evidence_chart(report.sampling),
    )
    template = environment.get_template("report.html.jinja")
    return template.render(report=report, wording=wording, charts=filter(None, drawn))
