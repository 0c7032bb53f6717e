"""Finds the primary that holds a key, and finds it again after a failover. Threads may share it.

One server, a cluster and Sentinel differ only in who is asked for the address. Every command then
goes through a plain client for that address, so that:

- any failure drops that server's connections, and the address is asked for again;
- a command is sent at most twice, and never again after a timeout;
- a server that hangs costs one long timeout, then short ones, with a rest after each.

`RedisCluster` itself is not used, since it sleeps and resends inside a call, loads scripts on all
primaries, and cannot be made while the first of them is down. Its map of the slots is.
"""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar

from redis import exceptions
from redis.cluster import ClusterNode, NodesManager
from redis.crc import key_slot

from stream_app.adapters.redis_errors import REDIS_ERRORS, Unusable, as_outage, reaching
from stream_app.adapters.redis_url import RedisAddress, RedisUrl
from stream_app.runtime.ports import Outage

_T = TypeVar("_T")

_ROLE_SECONDS = 1.0
# What failed is not tried again for this many times as long as the failure took.
_REST = 2
_QUICK_SECONDS = 0.5


class RedisLayout(NamedTuple):
    kind: Literal["single", "cluster", "sentinel"]
    primaries: list[RedisAddress]
    locate: Callable[[str], RedisAddress]
    """Give the address of a key's primary."""


@dataclass
class _Link:
    address: RedisAddress
    client: Any
    role_due: float


def greet(client: Any) -> dict[str, str]:
    """Ask a server for its version, mode and role. No ACL can forbid that, but a proxy may."""
    try:
        reply = client.execute_command("HELLO")
    except exceptions.ResponseError:
        with suppress(exceptions.NoPermissionError):
            client.ping()  # This fails too, if it was the connection that could not be set up.
        return {}
    pairs = reply.items() if isinstance(reply, dict) else zip(reply[::2], reply[1::2], strict=True)
    return {_word(name): _word(value) for name, value in pairs}


def _word(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


class Primaries:
    def __init__(self, url: RedisUrl) -> None:
        self._url = url
        self._lock = threading.RLock()
        self._layout: RedisLayout | None = None
        self._links: dict[RedisAddress, _Link] = {}
        self._sentinels = list(url.seeds)
        self._nodes: list[RedisAddress] = []
        """The nodes last heard of, once the server is known to be a cluster."""
        self._failures: dict[RedisAddress | None, tuple[float, Outage]] = {}

    def run(self, key: str, work: Callable[[Any], _T], *, repeatable: bool = True) -> _T:
        """Give `work` a client for the key's primary. Every failure is an Outage.

        Unless it is `repeatable`, it is tried again only if Redis has surely refused it.
        """
        tries = 2
        while True:
            link, tries = self._link(key), tries - 1
            try:
                if self._is_demoted(link):
                    self._drop(link)
                    link = self._link(key)
                return work(link.client)
            except Outage:
                raise
            except REDIS_ERRORS as error:
                self._drop(link)
                if isinstance(error, exceptions.MovedError) and not self._nodes:
                    self._nodes = [link.address]  # A cluster that did not say so in its greeting.
                refused = isinstance(error, exceptions.ResponseError)
                broken = repeatable and isinstance(error, exceptions.ConnectionError)
                if not tries or not (refused or broken):
                    raise as_outage(error, link.address) from None

    def layout(self) -> RedisLayout:
        if layout := self._layout:
            return layout
        with self._lock:
            self._layout = layout = self._layout or self._sparing(None, self._survey)
            return layout

    def close(self) -> None:
        """Drop every connection. A later call makes new ones."""
        for link in list(self._links.values()):
            self._drop(link)

    def _link(self, key: str) -> _Link:
        try:
            address = self.layout().locate(key)
            if link := self._links.get(address):
                return link
            with self._lock:
                return self._links.get(address) or self._connect(address)
        except Outage:
            self._layout = None
            raise

    def _connect(self, address: RedisAddress) -> _Link:
        self._greet(address)
        link = _Link(address, self._url.client(address), time.monotonic() + _ROLE_SECONDS)
        self._links[address] = link
        return link

    def _drop(self, link: _Link) -> None:
        self._layout = None
        if self._links.get(link.address) is link:
            self._links.pop(link.address, None)
        # Other threads finish their calls, and their connections go with the pool.
        link.client.connection_pool.disconnect(inuse_connections=False)

    def _is_demoted(self, link: _Link) -> bool:
        """An old primary keeps its connections as a replica, and answers reads with no error."""
        if time.monotonic() < link.role_due:
            return False
        link.role_due = time.monotonic() + _ROLE_SECONDS
        return greet(link.client).get("role") == "replica"

    def _greet(self, address: RedisAddress) -> dict[str, str]:
        def ask() -> dict[str, str]:
            client = self._url.client(address, brief=True)
            with reaching(address), ExitStack() as cleanup:
                cleanup.callback(client.connection_pool.disconnect)
                return greet(client)

        return self._sparing(address, ask)

    def _sparing(self, subject: RedisAddress | None, attempt: Callable[[], _T]) -> _T:
        """Spare each of a worker's partitions its own wait for a server that is silent."""
        began = time.monotonic()
        if self._is_resting(subject):
            raise self._failures[subject][1].with_traceback(None)
        try:
            return attempt()
        except Outage as error:
            if (took := time.monotonic() - began) > _QUICK_SECONDS:
                self._failures[subject] = began + (1 + _REST) * took, error
            raise

    def _is_resting(self, subject: RedisAddress | None) -> bool:
        return subject in self._failures and time.monotonic() < self._failures[subject][0]

    def _survey(self) -> RedisLayout:
        if self._url.service is not None:
            primary = self._ask_sentinels(self._url.service)
            return RedisLayout("sentinel", [primary], lambda _: primary)
        if not self._nodes:
            seed, mode = self._first_seed()
            if mode == "sentinel":
                raise Unusable(
                    f"{seed} is a sentinel; write `redis_url` as redis+sentinel://{seed}/NAME"
                )
            if mode != "cluster" and len(self._url.seeds) > 1:
                raise Unusable(
                    f"`redis_url` has several addresses, but {seed} is not part of a cluster; give "
                    "the primary's alone, or the sentinels' after redis+sentinel://"
                )
            if mode != "cluster":
                return RedisLayout("single", [seed], lambda _: seed)
            self._nodes = [seed]
        return self._ask_cluster()

    def _first_seed(self) -> tuple[RedisAddress, str | None]:
        *others, last = self._url.seeds
        for seed in others:
            try:
                return seed, self._greet(seed).get("mode")
            except Unusable:
                raise
            except Outage:
                continue
        return last, self._greet(last).get("mode")

    def _ask_sentinels(self, service: str) -> RedisAddress:
        failures = []
        for address in list(self._sentinels):
            try:
                return ask_sentinel(self._url, address, service)
            except Outage as error:
                failures.append(error)
                self._sentinels.remove(address)
                self._sentinels.append(address)
        # One that cannot be used is no reason to stop, while another may yet answer.
        raise min(failures, key=lambda error: isinstance(error, Unusable))

    def _ask_cluster(self) -> RedisLayout:
        known = dict.fromkeys([*self._nodes, *self._url.seeds])
        asked = [each for each in known if not self._is_resting(each)] or list(known)
        place = ", ".join(map(str, asked))
        nodes: Any = [ClusterNode(*each) for each in asked]  # type: ignore[no-untyped-call]
        try:
            with reaching(place), closing(_map_slots(nodes, self._url)) as slots:
                self._nodes = list(map(_address, slots.nodes_cache.values()))
        except Outage as error:
            if "mode is not enabled" in str(error):  # So redis-py reports any refusal.
                self._nodes = []  # The address may no longer lead to a cluster.
                raise Unusable(
                    f"{place} refused `CLUSTER SLOTS`; allow the user `+cluster|slots`"
                ) from None
            raise
        primaries = sorted(map(_address, slots.get_nodes_by_server_type("primary")))
        return RedisLayout("cluster", primaries, partial(_locate, slots))


def ask_sentinel(url: RedisUrl, address: RedisAddress, service: str) -> RedisAddress:
    """Give the primary's address, if this sentinel believes it to be working."""
    client, place = url.sentinel(address), f"the sentinel {address}"
    try:
        with reaching(place):
            try:
                known = client.sentinel_masters()
            except exceptions.AuthenticationError:
                raise Unusable(
                    f"{place} refused the sign-in; give its password as "
                    "`?sentinel_password=` in `redis_url`, and any user as `sentinel_username`"
                ) from None
            except exceptions.ResponseError as error:
                if "unknown command" in str(error):
                    raise Unusable(f"{address} is no sentinel; list the sentinels' ports") from None
                raise
    finally:
        client.connection_pool.disconnect()
    if (state := known.get(service)) is None:
        raise Unusable(
            f"{place} watches no primary of the name in `redis_url`; it has "
            f"{', '.join(sorted(known)) or 'none'}"
        )
    primary = RedisAddress(state["ip"], state["port"])
    if state["is_sdown"] or state["is_odown"]:
        raise Outage("redis", f"{place} finds the primary {primary} down, and has no new one yet")
    return primary


def _map_slots(nodes: list[ClusterNode], url: RedisUrl) -> Any:
    return NodesManager(nodes, from_url=True, require_full_coverage=False, **url.brief_options)


def _address(node: ClusterNode) -> RedisAddress:
    return RedisAddress(node.host, node.port)


def _locate(slots: NodesManager, key: str) -> RedisAddress:
    slot = key_slot(key.encode())
    if not (nodes := slots.slots_cache.get(slot)):
        raise Outage("redis", f"no node of the cluster holds slot {slot}, which has {key}")
    return _address(nodes[0])
