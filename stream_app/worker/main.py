"""The worker's life: serve HTTP, wait for the servers, run until a signal, and stop cleanly."""

import asyncio
import logging
import os
import secrets
import signal
import sys
import threading
import time
from contextlib import suppress

from aiohttp import web
from threadpoolctl import threadpool_limits

from stream_app.adapters.kafka_log import KafkaLog
from stream_app.adapters.metrics import Metrics
from stream_app.adapters.redis_store import RedisStore
from stream_app.adapters.registry import registry_reader
from stream_app.adapters.threads import ThreadJobs
from stream_app.engine import compiled
from stream_app.engine.errors import InputError
from stream_app.runtime.directory import Directory
from stream_app.runtime.node import Node
from stream_app.runtime.ports import Feed
from stream_app.runtime.pump import Pump
from stream_app.runtime.report import NodeReport
from stream_app.settings import Settings
from stream_app.web.app import Site
from stream_app.web.pipeline import Pipeline
from stream_app.worker.app import App, die
from stream_app.worker.health import ailments
from stream_app.worker.internals import check_internals
from stream_app.worker.logs import set_up_logging
from stream_app.worker.memory import keep_trimming, tune_memory
from stream_app.worker.startup import Startup
from stream_app.worker.webhooks import Dispatcher

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 25
_STOP_SECONDS = 4


def run_worker(settings: Settings) -> None:
    """Run until SIGTERM or SIGINT."""
    check_internals()
    set_up_logging(settings)
    tune_memory()
    # After each call to a server, the loop waits this long for a job's thread to let it run.
    sys.setswitchinterval(0.0005)
    if not compiled.AVAILABLE:
        log.warning(
            "The compiled kernel is missing, so rows and candidates take longer. "
            "Install stream-app again with a C++ compiler and Python's headers."
        )
    # With one thread, sums are taken in the same order whatever the machine's core count.
    with threadpool_limits(1):
        asyncio.run(_Worker(settings).run())


class _Worker:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._store, self._log = RedisStore(settings), KafkaLog(settings)
        self._startup = Startup(settings)
        self._pump: Pump | None = None
        self._metrics = Metrics(self._status)
        self._node = Node(
            settings,
            self._log,
            self._store,
            self._metrics,
            secrets.token_hex,
            registry_reader(settings),
            ThreadJobs(),
        )
        self._webhooks = Dispatcher(settings, KafkaLog(settings), self._status, self._metrics)
        self._stopping = threading.Event()
        self._drained = threading.Event()
        self._joining_since: float | None = None

    async def run(self) -> None:
        signalled = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, signalled.set)
        runner = await self._serve_http()
        app = App(self._settings, self._node.topics, self._consume)
        starting = asyncio.create_task(self._start(app))
        trimming = asyncio.create_task(keep_trimming())
        stopped = asyncio.create_task(signalled.wait())
        try:
            await asyncio.wait([starting, stopped], return_when=asyncio.FIRST_COMPLETED)
            if starting.done():
                starting.result()
            await stopped
            log.info("Stopping")
        finally:
            self._stopping.set()
            starting.cancel()
            trimming.cancel()
            self._webhooks.stop()
            if self._pump and not await asyncio.to_thread(self._drained.wait, _DRAIN_SECONDS):
                die(f"its batch was not done {_DRAIN_SECONDS} s after the signal")
            if app.started:
                with suppress(TimeoutError):
                    await asyncio.wait_for(app.stop(), _STOP_SECONDS)
            await runner.cleanup()
            if signalled.is_set() and self._status().longest_job is not None:
                # No thread can be stopped, and the next owner does its job again.
                logging.shutdown()
                os._exit(0)
            self._log.close()

    async def _serve_http(self) -> web.AppRunner:
        settings = self._settings
        site = Site(
            Directory(self._store, settings.partitions),
            Pipeline(settings, self._log),
            self._metrics.registry,
            lambda: ailments(self._pump, self._joining_since),
            lambda: self._status().problems,
            settings.http_token,
        )
        runner = web.AppRunner(site.application(), access_log=None, shutdown_timeout=2)
        await runner.setup()
        try:
            await web.TCPSite(runner, settings.http_host, settings.http_port).start()
        except OSError as error:
            raise InputError(
                f"cannot listen on {settings.http_host}:{settings.http_port} ({error.strerror}); "
                "set STREAM_APP_HTTP_PORT to a free port"
            ) from None
        log.info("Serving http://%s:%d", settings.http_host, settings.http_port)
        return runner

    async def _start(self, app: App) -> None:
        await self._startup.prepare()
        self._webhooks.start()
        self._joining_since = time.time()
        watching = asyncio.create_task(self._startup.watch_joining(lambda: self._pump is not None))
        starting = asyncio.create_task(app.start())
        try:
            await asyncio.wait([watching, starting], return_when=asyncio.FIRST_EXCEPTION)
            for task in (watching, starting):
                if task.done():
                    task.result()
        finally:
            watching.cancel()
            starting.cancel()

    def _consume(self, feed: Feed) -> None:
        self._pump = pump = Pump(self._node, feed, self._metrics, time.time)
        log.info("Joined the consumer group")
        while not self._stopping.is_set():
            pump.step()
        pump.finish()
        self._drained.set()

    def _status(self) -> NodeReport:
        if self._pump is None:
            return NodeReport(problems=[self._startup.waiting_for])
        return self._pump.status
