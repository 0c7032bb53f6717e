"""The real runtime and routes over a log and a store in memory, filled as a busy service is."""

import asyncio
import threading
import time
from contextlib import contextmanager

import numpy as np
from aiohttp import web
from prometheus_client import CollectorRegistry

from stream_app.runtime.directory import Directory
from stream_app.web.app import Ailments, Site
from stream_app.web.pipeline import Pipeline
from tests.runtime.rig import Rig

MARKUP = "<img src=x onerror=alert(1)>"
HOSTILE = f"-{MARKUP} it's a/features/b?c#d%+\N{RIGHT-TO-LEFT OVERRIDE}" + "w" * 90
ROWS, SHOPS, GENERATED, LETTERS = 600, 320, 3000, 45
IDS = list(range(ROWS))
REFERENCE = "https://example.org/pull/12"


class Crowd(Rig):
    def __init__(self):
        super().__init__()
        self.now = float(int(time.time()) - 7200)
        self.meddle = lambda: None
        """It is called before each of the routes' reads from the store."""

    def stable_end(self, place):
        return self.bounds(place)[1]

    def step(self, **candidate):
        self.now += 60
        return self.propose(**candidate)

    def noise(self, count, prefix="noise", **candidate):
        values = np.random.default_rng(1).integers(10, size=(count, ROWS)).tolist()
        names = [f"{prefix}_{number}" for number in range(count)]
        return self.step(ids=IDS, names=names, values=values, **candidate)


class _Meddled:
    def __init__(self, crowd):
        self._crowd = crowd

    def __getattr__(self, name):
        self._crowd.meddle()
        return getattr(self._crowd.store, name)


@contextmanager
def serving(crowd, token=None, port=0):
    """Give the address of the routes, which a thread serves."""
    parts = Directory(_Meddled(crowd), 1), Pipeline(crowd.settings, crowd), CollectorRegistry()
    runner = web.AppRunner(Site(*parts, Ailments, tuple, token).application(), shutdown_timeout=1)
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        asyncio.run_coroutine_threadsafe(runner.setup(), loop).result()
        listening = web.TCPSite(runner, "127.0.0.1", port).start()
        asyncio.run_coroutine_threadsafe(listening, loop).result()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def add_shops(crowd):
    """Shop n has n + 1 rows. Each seventh is paused."""
    for number in range(SHOPS):
        crowd.observe(model=f"shop {number}", y=[1] * (number + 1))
    for number in range(0, SHOPS, 7):
        crowd.order("pause", model=f"shop {number}")
    crowd.observe(model="Crème Brûlée Ørsted", y=1)


def add_delay(crowd):
    """A model with a name at each stage of a feature's life, buried under a generator's flood."""
    random = np.random.default_rng(0)
    wind, hour, load, size, old, noise, error = random.normal(size=(7, ROWS))
    gate = random.choice(["north", MARKUP, "south"], ROWS, p=[0.5, 0.3, 0.2])
    y = (
        2 * wind
        + hour**2
        + 3 * (gate == MARKUP)
        - 2 * (gate == "south")
        + load
        + size
        + old
        + error
    )
    fields = {"wind": wind, "hour": hour, "gate": gate, "load": load, HOSTILE: size}
    fields |= {"old": old, "noise": noise, "answer": y + error / 1000}
    delay = {"model": "delay"}
    crowd.order("configure", settings={"sources": {"ops": 0.5}, "shape": "auto"}, **delay)
    crowd.observe(
        ids=IDS, y=y.tolist(), features={n: v.tolist() for n, v in fields.items()}, **delay
    )
    ops = delay | {"source": "ops"}
    crowd.step(name="gust", expression="wind / 2", check=True, by="Zoë", ref=REFERENCE, **ops)
    crowd.order("adopt", name="gust", by="ben", **delay)
    crowd.step(name="noise", by=MARKUP, ref="javascript:alert(1)", **ops)
    for name in ("gate", "hour", "old", HOSTILE, "answer"):
        crowd.step(name=name, by="ana", **ops)
    crowd.order("retire", name="old", by="ben", ref="OPS-7", **delay)
    crowd.step(name="load", check=True, by="ana", **ops)
    crowd.observe(ids=IDS[:120], features={"rain": noise[:120].tolist()}, **delay)
    crowd.step(name="rain", by="ana", **ops)
    crowd.noise(GENERATED, source="generator", **delay)
    crowd.order("transfer", giver="shared", taker="ops", share=0.999999, **delay)
    for _ in range(60):
        crowd.step(name="gust", expression="wind", by="a script", **delay)


def add_troubled(crowd):
    x, error = np.random.default_rng(2).normal(size=(2, ROWS))
    crowd.order("configure", model="spent", settings={"initial_wealth": 1e-9})
    crowd.observe(model="spent", y=error.tolist())
    crowd.observe(model="drifter", y=(x + error).tolist(), features={"x": x.tolist()})
    crowd.step(model="drifter", name="x")
    for scale in [1] * 8 + [6] * 6:
        crowd.observe(model="drifter", y=(x + scale * error).tolist(), features={"x": x.tolist()})


def add_classes(crowd):
    x, z, error = np.random.default_rng(3).normal(size=(3, ROWS))
    kinds = np.select([x + error / 2 > 0.7, x + error / 2 < -0.7], ["high", "low"], "mid")
    crowd.order("configure", model="kinds", settings={"family": "multinomial"})
    crowd.observe(model="kinds", y=kinds.tolist(), features={"x": x.tolist(), "z": z.tolist()})
    crowd.step(model="kinds", name="x")


def add_letters(crowd):
    """The first names no model, and letter n after it names shop n."""
    events = ({"model": f"shop {n}", "y": 1, MARKUP: 1} for n in range(1, LETTERS))
    crowd.send(crowd.topics.observations, b"{", *events)


def filled():
    crowd = Crowd()
    for add in (add_shops, add_troubled, add_classes, add_delay, add_letters):
        add(crowd)
    return crowd
