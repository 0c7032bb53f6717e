"""Read a worker's HTTP API."""

from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from typing import TypedDict, TypeVar, Unpack
from urllib.parse import quote, urlencode

import msgspec

from stream_app.client.errors import ReadFailed
from stream_app.engine.config import PROBLEM_SETTINGS, SelectorSettings
from stream_app.engine.errors import InputError, quoted
from stream_app.settings import Settings
from stream_app.wire import limits
from stream_app.wire.ledger import LARGEST_LIMIT, LedgerPage
from stream_app.wire.model_settings import suggestion
from stream_app.wire.views import FieldListing, ModelView

_T = TypeVar("_T")

_TIMEOUT_SECONDS = 10
# A worker that listens on every interface is reached on loopback.
_ANY_INTERFACE = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class LedgerFilter(TypedDict, total=False):
    """`LedgerQuery` describes them."""

    name: str | None
    search: str | None
    status: str | None
    by: str | None
    source: str | None
    ref: str | None
    before: int | None
    limit: int | None


class _Complaint(msgspec.Struct):
    error: str


class _Models(msgspec.Struct):
    models: list[ModelView]


class UnreadTopic(msgspec.Struct):
    message: str
    models: list[str]


class _UnreadTopics(msgspec.Struct):
    topics: list[UnreadTopic]


def fetch_obstacles(settings: Settings) -> list[UnreadTopic]:
    """Give the topics that the worker cannot read. One of release 1 has no such route."""
    unread = _get(settings, "/api/unreadable", _UnreadTopics)
    return unread.topics if unread else []


def fetch_models(settings: Settings) -> list[ModelView]:
    """Describe every model."""
    listed = _get(settings, "/api/models", _Models)
    if listed is None:
        raise ReadFailed(f"{_address(settings)} is not a stream-app worker")
    return listed.models


def fetch_model(settings: Settings, model: str) -> ModelView:
    """Describe one model, or suggest the nearest name."""
    if (view := _get_model(settings, model)) is None:
        hint = suggestion(model, (each.model for each in fetch_models(settings)))
        raise InputError(f"there is no model {quoted(model)}{hint}")
    return view


def fetch_fields(settings: Settings, model: str) -> FieldListing:
    """List what a model's latest rows carry."""
    path = f"/api/fields?{urlencode({'model': model}, errors='replace')}"
    if (listing := _get(settings, path, FieldListing)) is None:
        fetch_model(settings, model)
        raise ReadFailed(f"the worker at {_address(settings)} lists no fields; upgrade it")
    return listing


def fetch_ledger(settings: Settings, model: str, **query: Unpack[LedgerFilter]) -> LedgerPage:
    """Give one page of the entries that match, newest first."""
    given = {key: value for key, value in query.items() if value is not None}
    path = f"/api/ledger?{urlencode({'model': model} | given, errors='replace')}"
    if (page := _get(settings, path, LedgerPage)) is None:
        fetch_model(settings, model)
        raise ReadFailed(f"the worker at {_address(settings)} keeps no ledger; upgrade it")
    return page


def fetch_story(settings: Settings, model: str, name: str) -> LedgerPage:
    """Give all of a name's entries as one page."""
    limits.check_names([name], "the name")
    entries, before = [], None
    while True:
        page = fetch_ledger(settings, model, name=name, before=before, limit=LARGEST_LIMIT)
        entries += page.entries
        if (before := page.next) is None:
            return msgspec.structs.replace(page, entries=entries)


def fetch_selector_settings(settings: Settings, model: str) -> SelectorSettings:
    """Give the settings that say what a model's rows must hold, or will once it is created."""
    view = _get_model(settings, model)
    chosen = settings.for_new_model(model).flat() if view is None else view.settings
    return SelectorSettings(**{name: chosen[name] for name in PROBLEM_SETTINGS if name in chosen})


def _get_model(settings: Settings, model: str) -> ModelView | None:
    return _get(settings, f"/api/models/{quote(model, safe='', errors='replace')}", ModelView)


def _address(settings: Settings) -> str:
    return f"{settings.http_host}:{settings.http_port}"


def _cause(body: bytes) -> str:
    try:
        return msgspec.json.decode(body, type=_Complaint).error
    except msgspec.DecodeError:
        return quoted(body.decode(errors="replace"))


def _get(settings: Settings, path: str, kind: type[_T]) -> _T | None:
    host = _ANY_INTERFACE.get(settings.http_host, settings.http_host)
    headers = {"Authorization": f"Bearer {settings.http_token}"} if settings.http_token else {}
    try:
        with closing(HTTPConnection(host, settings.http_port, timeout=_TIMEOUT_SECONDS)) as worker:
            worker.request("GET", path, headers=headers)
            response = worker.getresponse()
            body = response.read()
    except (OSError, HTTPException, ValueError) as error:
        raise ReadFailed(
            f"no worker answers at {_address(settings)} ({error}); start `stream-app worker`, or "
            "set STREAM_APP_HTTP_HOST and STREAM_APP_HTTP_PORT"
        ) from None
    if response.status == HTTPStatus.NOT_FOUND:
        return None
    if response.status == HTTPStatus.UNAUTHORIZED:
        raise ReadFailed(
            f"the worker at {_address(settings)} needs the right STREAM_APP_HTTP_TOKEN"
        )
    if response.status == HTTPStatus.BAD_REQUEST:
        raise InputError(_cause(body))
    if response.status != HTTPStatus.OK:
        raise ReadFailed(f"{_address(settings)} answered {response.status}: {_cause(body)}")
    try:
        return msgspec.json.decode(body, type=kind)
    except msgspec.DecodeError as error:
        raise ReadFailed(f"{_address(settings)} did not answer as a worker does: {error}") from None
