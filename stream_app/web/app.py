"""The routes. None of them writes."""

import asyncio
import hmac
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

import msgspec
from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from stream_app.engine.errors import quoted
from stream_app.runtime.directory import Directory
from stream_app.runtime.ports import Outage

_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

# Probes carry no token, so these say nothing but yes or no to a request without one.
_OPEN_ROUTES = ("/healthz", "/readyz")
_ROUTES = ("/healthz", "/readyz", "/metrics", "/api/models", "/api/models/{model}")


@dataclass(frozen=True)
class Site:
    directory: Directory
    registry: CollectorRegistry
    ailments: Callable[[], Sequence[str]]
    """What only a restart can mend."""
    problems: Callable[[], Sequence[str]]
    """What keeps the worker from doing all of its work just now."""
    token: str | None = None

    def application(self) -> web.Application:
        @web.middleware
        async def guard(request: web.Request, handler: _Handler) -> web.StreamResponse:
            return await self._guard(request, handler)

        app = web.Application(middlewares=[guard])
        app.router.add_get("/", self._index)
        app.router.add_get("/healthz", self._health)
        app.router.add_get("/readyz", self._readiness)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/api/models", self._models)
        app.router.add_get(r"/api/models/{model:[\s\S]+}", self._model)
        return app

    async def _guard(self, request: web.Request, handler: _Handler) -> web.StreamResponse:
        if request.path not in _OPEN_ROUTES and not self._is_trusted(request):
            refusal = _json({"error": "this needs the header `Authorization: Bearer TOKEN`"}, 401)
            refusal.headers["WWW-Authenticate"] = "Bearer"
            return refusal
        try:
            return await handler(request)
        except Outage as error:
            return _json({"error": str(error)}, 503)

    def _is_trusted(self, request: web.Request) -> bool:
        given = request.headers.get("Authorization", "").encode(errors="replace")
        return not self.token or hmac.compare_digest(given, f"Bearer {self.token}".encode())

    async def _index(self, _: web.Request) -> web.Response:
        return _json({"service": "stream-app", "routes": _ROUTES})

    async def _health(self, request: web.Request) -> web.Response:
        return self._verdict(request, self.ailments())

    async def _readiness(self, request: web.Request) -> web.Response:
        return self._verdict(request, [*self.ailments(), *self.problems()])

    def _verdict(self, request: web.Request, problems: Sequence[str]) -> web.Response:
        shown = problems if self._is_trusted(request) else []
        return _json({"ok": not problems, "problems": shown}, 503 if problems else 200)

    async def _metrics(self, request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        body = await asyncio.to_thread(encode, self.registry)
        return web.Response(body=body, headers={"Content-Type": content_type})

    async def _models(self, _: web.Request) -> web.Response:
        return _json({"models": await asyncio.to_thread(self.directory.models)})

    async def _model(self, request: web.Request) -> web.Response:
        name = request.match_info["model"].encode(errors="replace").decode()
        view = await asyncio.to_thread(self.directory.model, name)
        return _json(view) if view else _json({"error": f"there is no model {quoted(name)}"}, 404)


def _json(value: object, status: int = 200) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(value),
        status=status,
        content_type="application/json",
        headers={"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"},
    )
