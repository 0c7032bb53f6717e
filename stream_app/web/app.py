"""The routes. None of them writes."""

import asyncio
import gzip
import hmac
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from stream_app.engine.errors import InputError, quoted
from stream_app.runtime.directory import Directory
from stream_app.runtime.ports import Obstacle, Outage
from stream_app.web import pages
from stream_app.web.ledger import read_query, search_places
from stream_app.web.pipeline import Pipeline
from stream_app.wire.stored import FormatError
from stream_app.wire.views import as_row

# Probes carry no token, so they are told nothing but yes or no without one. Nor does a browser
# that loads the dashboard, whose files hold no data.
_OPEN_ROUTES = frozenset(("/healthz", "/readyz", "/", *(f"/static/{n}" for n in pages.ASSETS)))
_NO_SNIFFING = {"X-Content-Type-Options": "nosniff"}


class Ailments(NamedTuple):
    grave: Sequence[str] = ()
    """What only a restart can mend."""
    obstacles: Sequence[Obstacle] = ()
    """The topics that cannot be read."""


@dataclass(frozen=True)
class Site:
    directory: Directory
    pipeline: Pipeline
    registry: CollectorRegistry
    ailments: Callable[[], Ailments]
    problems: Callable[[], Sequence[str]]
    """What keeps the worker from serving all of its models just now."""
    token: str | None = None
    _searches: asyncio.Semaphore = field(default_factory=search_places, init=False)

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._guard])
        app.router.add_get("/", _dashboard)
        app.router.add_get("/static/{name}", _asset)
        app.router.add_get("/healthz", self._health)
        app.router.add_get("/readyz", self._readiness)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/api/models", self._models)
        app.router.add_get(r"/api/models/{model:[\s\S]+}", self._model)
        app.router.add_get("/api/overview", self._overview)
        app.router.add_get("/api/history", self._history)
        app.router.add_get("/api/fields", self._fields)
        app.router.add_get("/api/ledger", self._ledger)
        app.router.add_get("/api/pipeline", self._pipeline)
        app.router.add_get("/api/dead-letters", self._dead_letters)
        app.router.add_get("/api/unreadable", self._unreadable)
        return app

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path not in _OPEN_ROUTES and not self._is_trusted(request):
            refusal = _json({"error": "this needs the header `Authorization: Bearer TOKEN`"}, 401)
            refusal.headers["WWW-Authenticate"] = "Bearer"
            return refusal
        try:
            return await handler(request)
        except InputError as error:
            return _json({"error": str(error)}, 400)
        except Outage as error:
            return _json({"error": str(error), "server": error.server}, 503)
        except FormatError as error:
            return _json({"error": str(error)}, 500)

    def _is_trusted(self, request: web.Request) -> bool:
        given = request.headers.get("Authorization", "").encode(errors="replace")
        return not self.token or hmac.compare_digest(given, f"Bearer {self.token}".encode())

    async def _health(self, request: web.Request) -> web.Response:
        return self._verdict(request, self.ailments().grave)

    async def _readiness(self, request: web.Request) -> web.Response:
        grave, obstacles = self.ailments()
        warnings = [each.message for each in obstacles if each.models]
        return self._verdict(request, [*grave, *self.problems()], warnings=warnings)

    def _verdict(
        self, request: web.Request, problems: Sequence[str], **more: Sequence[str]
    ) -> web.Response:
        told, trusted = {"problems": problems, **more}, self._is_trusted(request)
        shown = {name: lines if trusted else [] for name, lines in told.items()}
        return _json({"ok": not problems, **shown}, 503 if problems else 200)

    async def _metrics(self, request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        body = await asyncio.to_thread(encode, self.registry)
        return web.Response(body=body, headers={"Content-Type": content_type})

    async def _models(self, _: web.Request) -> web.Response:
        return _json({"models": await asyncio.to_thread(self.directory.models)})

    async def _overview(self, _: web.Request) -> web.Response:
        rows = await asyncio.to_thread(lambda: list(map(as_row, self.directory.models())))
        return _json({"models": rows})

    async def _model(self, request: web.Request) -> web.Response:
        return await _about(request.match_info["model"], self.directory.model)

    async def _history(self, request: web.Request) -> web.Response:
        # The name is not in the path, where a browser would read ".." as a step up.
        if "model" not in request.query:
            return _json({"error": "name a model: /api/history?model=NAME"}, 400)
        return await _about(request.query["model"], self.directory.history)

    async def _fields(self, request: web.Request) -> web.Response:
        if "model" not in request.query:
            return _json({"error": "name a model: /api/fields?model=NAME"}, 400)
        async with self._searches:
            return await _about(request.query["model"], self.directory.fields)

    async def _ledger(self, request: web.Request) -> web.Response:
        model, query = read_query(request.query)
        async with self._searches:
            return await _about(model, lambda name: self.directory.ledger(name, query))

    async def _pipeline(self, _: web.Request) -> web.Response:
        return _json(await self.pipeline.view(self.ailments().obstacles))

    async def _dead_letters(self, request: web.Request) -> web.Response:
        before = request.query.get("before")
        return _json(await asyncio.to_thread(self.pipeline.letters.page, before))

    async def _unreadable(self, _: web.Request) -> web.Response:
        return _json({"topics": self.ailments().obstacles})


async def _about(model: str, read: Callable[[str], object]) -> web.Response:
    name = model.encode(errors="replace").decode()
    view = await asyncio.to_thread(read, name)
    return _json(view) if view else _json({"error": f"there is no model {quoted(name)}"}, 404)


async def _dashboard(_: web.Request) -> web.Response:
    headers = {"Content-Security-Policy": pages.dashboard_policy(), "Cache-Control": "no-cache"}
    page = await asyncio.to_thread(pages.dashboard_page)
    return web.Response(text=page, content_type="text/html", headers=headers | _NO_SNIFFING)


async def _asset(request: web.Request) -> web.Response:
    if request.match_info["name"] not in pages.ASSETS:
        raise web.HTTPNotFound
    asset = await asyncio.to_thread(pages.asset, request.match_info["name"])
    headers = {"ETag": f'W/"{asset.etag}"', "Cache-Control": "no-cache", "Vary": "Accept-Encoding"}
    if any(tag.value == asset.etag for tag in request.if_none_match or ()):
        return web.Response(status=304, headers=headers)
    zipped = "gzip" in request.headers.get("Accept-Encoding", "")
    return web.Response(
        body=asset.gzipped if zipped else gzip.decompress(asset.gzipped),
        content_type=asset.content_type,
        charset="utf-8",
        headers=headers | _NO_SNIFFING | ({"Content-Encoding": "gzip"} if zipped else {}),
    )


def _json(value: object, status: int = 200) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(value),
        status=status,
        content_type="application/json",
        headers=_NO_SNIFFING | {"Cache-Control": "no-store"},
    )
