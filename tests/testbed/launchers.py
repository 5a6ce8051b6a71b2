"""The two sides of a spec-decode-checks run, for what asks an engine itself."""

from spec_decode_checks._model.scenario import Submit, outcomes
from spec_decode_checks._sides import Sides


def launchers(model, speculative_config, log, **options):
    """The reference and the candidate."""
    return Sides(model=model, speculative_config=speculative_config, log=log, **options).both()


def generate(engine, requests):
    batch = tuple(map(Submit, requests))
    return [outcome.completion for outcome in outcomes(batch, engine.run(batch))]
