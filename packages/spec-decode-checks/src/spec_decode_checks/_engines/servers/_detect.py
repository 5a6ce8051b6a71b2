"""From a URL to the driver for the server behind it."""

from collections.abc import Sequence

from ..._model.errors import UsageError
from ..answers import MalformedAnswer
from ..registry import SERVER_KINDS, driver_in
from ._errors import Errors
from ._http import Http
from ._server import Model, Models, Server, Wanted


def connect(http: Http, wanted: Wanted) -> Server:
    try:
        http.errors = Errors({"Loading model": "loading"})
        try:
            models = http.get("/v1/models", Models).data
        except MalformedAnswer as error:
            raise UsageError(
                f"{http.url} lists no model at /v1/models ({error}): give the root URL of an "
                "OpenAI-compatible server"
            ) from None
        return _first_that_fits(http, models, wanted)
    except BaseException:
        http.close()
        raise


def _first_that_fits(http: Http, models: Sequence[Model], wanted: Wanted) -> Server:
    """Behind a gateway that passes on only /v1, any server is just OpenAI-compatible."""
    complaint = ""
    for kind in (wanted.kind,) if wanted.kind else SERVER_KINDS:
        cls: type[Server] = driver_in(SERVER_KINDS[kind])
        if wanted.kind or cls.recognises(models[0]):
            try:
                return cls(http, models, wanted)
            except MalformedAnswer as error:
                complaint = f"{http.url} did not answer as {kind} does ({error})"
    raise UsageError(f"{complaint}: correct the URL, the engine's name or the model's")
