"""Real Redis deployments on loopback: a cluster, Sentinel, and a pair behind one address.

    with redis_cluster(folder) as servers:       # or redis_sentinel, redis_behind_proxy
        servers.url
        node = servers.kill_primary(key)         # kill -9; a replica then takes over
        node.start()                             # it returns as a replica

A partition's key is `stream_app.adapters.redis_store.lease_key(prefix, partition)`.
"""

import os
import signal
import socket
import socketserver
import threading
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise

import redis
from redis.backoff import NoBackoff
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot
from redis.retry import Retry

from stream_app.local.ports import HOST, free_ports
from stream_app.local.programs import find_redis
from stream_app.local.servers import Server
from tests.service.harness import eventually

SERVICE = "models"
# How long a primary is silent before it counts as down. Less gives false alarms on a busy machine.
DOWN_MILLISECONDS = 3000


class Node(Server):
    """One process, with a `client` for the test. `login` is that client's further options.

    `lines` go into its configuration, with its own port in place of the word PORT.
    """

    def __init__(self, folder, lines=(), *, sentinel=False, login=None):
        self.port, bus = free_ports(2)
        self.address, folder = f"{HOST}:{self.port}", folder / f"redis-{self.port}"
        folder.mkdir(parents=True)
        usual = [f"bind {HOST}", f"port {self.port}", f"dir {folder}"]
        if not sentinel:
            usual += ["appendonly yes", 'save ""', "repl-diskless-sync-delay 0"]
            usual += [f"cluster-port {bus}"]
        self.bus, config = bus, folder / "redis.conf"
        config.write_text("\n".join([*usual, *lines, ""]).replace("PORT", str(self.port)))
        command = [find_redis(print), config, *(["--sentinel"] if sentinel else [])]
        ready = "Sentinel ID is" if sentinel else "Ready to accept connections"
        super().__init__("Redis", command, folder / "redis.log", ready)
        options = {"socket_timeout": 10, "retry": Retry(NoBackoff(), 1), "protocol": 2}
        self.client = redis.Redis(HOST, self.port, **options, **(login or {}))
        self.frozen = False

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.client.close()
        self.kill()

    def freeze(self):
        self.frozen = True
        os.kill(self.pid, signal.SIGSTOP)

    def thaw(self):
        os.kill(self.pid, signal.SIGCONT)
        self.frozen = False

    def follows(self, primary):
        state = self.client.info("replication")
        return (state.get("master_port"), state.get("master_link_status")) == (primary.port, "up")


class Servers:
    """What the three deployments share. Each has `url`, `nodes` and `primary_of(key)`."""

    @property
    def live(self):
        return [node for node in self.nodes if node.running and not node.frozen]

    def at(self, port):
        return next(node for node in self.nodes if node.port == int(port))

    def replicas_of(self, key):
        primary = self.primary_of(key)
        return [node for node in self.live if node.follows(primary)]

    def kill_primary(self, key=""):
        """Kill the primary that holds the key, and give it."""
        node = self.primary_of(key)
        node.kill()
        self.take_over()
        return node

    def freeze_primary(self, key=""):
        """Stop it with its connections open, and give it. `thaw` lets it go on."""
        node = self.primary_of(key)
        node.freeze()
        self.take_over()
        return node

    def cut_replication(self, key=""):
        """From now on, what the key's primary acknowledges reaches no replica. Give those.

        They can be promoted, but will follow nobody again.
        """
        replicas = self.replicas_of(key)
        for node in replicas:
            node.client.config_set("masterauth", "no longer right")
            node.client.client_kill_filter(_type="master")
        return replicas

    def take_over(self):
        """A cluster and Sentinel do this by themselves."""


class Cluster(Servers):
    def __init__(self, nodes):
        self.nodes, self.url = nodes, f"redis://{nodes[-1].address}"

    def primary_of(self, key):
        slot, ranges = (
            key_slot(key.encode()),
            self.live[0].client.execute_command("CLUSTER", "SLOTS"),
        )
        return next(self.at(each[2][1]) for each in ranges if each[0] <= slot <= each[1])

    def is_whole(self):
        """Whether every node knows every other, and its role."""
        views = [node.client.execute_command("CLUSTER", "SLOTS") for node in self.nodes]
        sizes = [len({n[1] for each in view for n in each[2:]}) for view in views]
        states = {node.client.cluster("INFO")["cluster_state"] for node in self.nodes}
        return set(sizes) == {len(self.nodes)} and states == {"ok"}

    def knows(self, replica):
        """Whether all live nodes take it for a working replica, and so would vote for it."""
        views = [node.client.cluster("NODES")[replica.address] for node in self.live]
        return all("slave" in each["flags"] and "fail" not in each["flags"] for each in views)

    def move_slot(self, key, target, meanwhile=lambda: None):
        """Reshard as `redis-cli` does, but key by key, and call `meanwhile` after each."""
        slot, source = key_slot(key.encode()), self.primary_of(key)
        target.client.cluster("SETSLOT", slot, "IMPORTING", _id(source))
        source.client.cluster("SETSLOT", slot, "MIGRATING", _id(target))
        while names := source.client.cluster("GETKEYSINSLOT", slot, 1):
            source.client.migrate(HOST, target.port, names, 0, 5000)
            meanwhile()
        for node in (target, source):
            node.client.cluster("SETSLOT", slot, "NODE", _id(target))


def _id(node):
    return node.client.execute_command("CLUSTER", "MYID")


@contextmanager
def redis_cluster(folder, primaries=3, replicas=1, lines=(), login=None):
    """`url` has one address, as a hosted cluster's does: the last replica's, which stays up."""
    lines = [
        *("cluster-enabled yes", f"cluster-node-timeout {DOWN_MILLISECONDS}"),
        *("cluster-replica-validity-factor 0", f"cluster-announce-ip {HOST}", *lines),
    ]
    with ExitStack() as cleanup:
        count = primaries * (1 + replicas)
        nodes = [cleanup.enter_context(Node(folder, lines, login=login)) for _ in range(count)]
        edges = [REDIS_CLUSTER_HASH_SLOTS * n // primaries for n in range(primaries + 1)]
        for number, (first, end) in enumerate(pairwise(edges)):
            nodes[number].client.cluster("SET-CONFIG-EPOCH", number + 1)
            nodes[number].client.cluster("ADDSLOTSRANGE", first, end - 1)
        for number, node in enumerate(nodes):
            for other in nodes[:number]:
                node.client.cluster("MEET", HOST, other.port, other.bus)
        for number, node in enumerate(nodes[primaries:]):
            _replicate(node, nodes[number % primaries])
        cluster = Cluster(nodes)
        for node in nodes[:primaries]:
            # Nodes list a replica only once it has received something.
            node.client.publish("ready", "")
        eventually(cluster.is_whole)
        yield cluster


def _replicate(node, primary):
    def accepted():
        with suppress(redis.ResponseError):  # It has not met the primary yet.
            return node.client.cluster("REPLICATE", _id(primary))

    eventually(accepted)
    eventually(lambda: node.follows(primary))


class Watched(Servers):
    def __init__(self, nodes, sentinels):
        self.nodes, self.sentinels = nodes, sentinels
        self.url = f"redis+sentinel://{','.join(each.address for each in sentinels)}/{SERVICE}"

    def primary_of(self, key=""):
        sentinel = next(each for each in self.sentinels if each.running and not each.frozen)
        return self.at(sentinel.client.sentinel_masters()[SERVICE]["port"])

    def is_whole(self):
        states = [each.client.sentinel_masters()[SERVICE] for each in self.sentinels]
        counts = {(each["num-other-sentinels"], each["num-slaves"]) for each in states}
        return counts == {(len(self.sentinels) - 1, len(self.nodes) - 1)}


def _primary_and_replicas(cleanup, folder, replicas):
    primary = cleanup.enter_context(Node(folder))
    lines = [f"replicaof {HOST} {primary.port}"]
    others = [cleanup.enter_context(Node(folder, lines)) for _ in range(replicas)]
    eventually(lambda: all(node.follows(primary) for node in others))
    return [primary, *others]


@contextmanager
def redis_sentinel(folder, replicas=1, sentinels=3):
    with ExitStack() as cleanup:
        nodes = _primary_and_replicas(cleanup, folder, replicas)
        lines = [
            f"sentinel monitor {SERVICE} {HOST} {nodes[0].port} {sentinels // 2 + 1}",
            f"sentinel down-after-milliseconds {SERVICE} {DOWN_MILLISECONDS}",
            # A split vote is taken again after twice this.
            f"sentinel failover-timeout {SERVICE} 4000",
        ]
        watchers = [Node(folder, lines, sentinel=True) for _ in range(sentinels)]
        watched = Watched(nodes, list(map(cleanup.enter_context, watchers)))
        eventually(watched.is_whole)
        yield watched


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection((HOST, self.server.target.port)) as far:
            for each in (far, self.request):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=_copy, args=(far, self.request), daemon=True)
            back.start()
            _copy(self.request, far)
            back.join()


def _copy(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


class Proxied(Servers, socketserver.ThreadingTCPServer):
    """New connections go to `target`. Older ones stay where they are, as after a change of DNS."""

    daemon_threads = True

    def __init__(self, nodes):
        super().__init__((HOST, 0), _Relay)
        self.nodes, self.target = nodes, nodes[0]
        self.url = f"redis://{HOST}:{self.server_address[1]}/0"

    def primary_of(self, key=""):
        return self.target

    def take_over(self):
        """Promote the other node, and leave the old one as it is."""
        heir = next(node for node in self.live if node is not self.target)
        heir.client.replicaof("no", "one")
        self.target = heir

    def swap_roles(self):
        """A planned failover, after which the old primary is a replica. Give that."""
        old = self.target
        self.take_over()
        old.client.replicaof(HOST, self.target.port)
        return old


@contextmanager
def redis_behind_proxy(folder):
    with ExitStack() as cleanup:
        proxy = cleanup.enter_context(Proxied(_primary_and_replicas(cleanup, folder, 1)))
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        cleanup.callback(proxy.shutdown)
        yield proxy
