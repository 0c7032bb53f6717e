"""The store on servers of its own, through failovers that take no waiting."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from redis import exceptions

from stream_app.adapters.redis_connection import Primaries
from stream_app.adapters.redis_store import RedisStore, lease_key
from stream_app.adapters.redis_url import read_url
from stream_app.local.ports import HOST, free_ports
from stream_app.runtime.ports import Fenced, Outage, TableWrite
from stream_app.settings import Settings
from tests.faults import test_contract as contract
from tests.faults.test_contract import put
from tests.hosted.redis_servers import Node, redis_behind_proxy, redis_cluster
from tests.service.harness import eventually

KEY = lease_key("stream-app", 0)


def open_store(url):
    return closing(RedisStore(Settings(redis_url=url)))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with redis_cluster(tmp_path_factory.mktemp("cluster"), primaries=2, replicas=0) as started:
        yield started


@pytest.fixture
def pair(tmp_path):
    with redis_behind_proxy(tmp_path) as started:
        yield started


@pytest.fixture
def node(tmp_path):
    with Node(tmp_path) as started:
        yield started


def wipe(cluster):
    for each in cluster.nodes:
        each.client.flushall()


@pytest.mark.parametrize(
    "clause",
    [
        contract.test_store_clears_then_deletes_then_puts,
        contract.test_store_fences_every_lease_but_the_latest,
    ],
)
def test_the_contract_holds_on_a_cluster(cluster, clause):
    wipe(cluster)
    with open_store(cluster.url) as store:
        clause(contract.Redis(store, None, lambda: wipe(cluster)))


def test_threads_share_a_store_over_a_cluster_whose_first_seed_is_down(cluster):
    wipe(cluster)
    (closed,) = free_ports(1)

    def count(partition):
        lease = store.claim(partition, "a")
        for number in range(20):
            lease = store.commit(lease, put(b"%d" % number))
            store.close()
            assert store.get(partition, "t", ["key"]) == [b"%d" % number]
        return lease.revision

    url = f"redis://{HOST}:{closed},{cluster.nodes[1].address}/0"
    with open_store(url) as store, ThreadPoolExecutor(4) as threads:
        assert list(threads.map(count, range(4))) == [20] * 4
    assert all(each.client.dbsize() for each in cluster.nodes)


def test_a_partition_waits_while_its_slot_moves_and_keeps_its_lease(cluster):
    wipe(cluster)
    target = next(each for each in cluster.nodes if each is not cluster.primary_of(KEY))

    def meanwhile():
        with pytest.raises(Outage, match="moving these keys"):
            store.commit(lease, put(b"halfway"))
        with pytest.raises(Outage, match="moving these keys"):
            store.read(0, ["t", "u"])

    with open_store(cluster.url) as store:
        lease = store.commit(store.claim(0, "a"), [*put(b"1"), TableWrite("u", puts={"k": b"u"})])
        cluster.move_slot(KEY, target, meanwhile)
        assert store.read(0, ["t", "u"]) == [{"key": b"1"}, {"k": b"u"}]
        store.commit(lease, put(b"2"))
    assert target.client.hget(f"{KEY}:t", "key") == b"2"


def test_a_commit_leaves_the_old_primary_and_loads_its_script_on_the_new(pair):
    with open_store(pair.url) as store:
        lease = store.commit(store.claim(0, "a"), put(b"1"))
        eventually(lambda: pair.nodes[1].client.hget(KEY, "revision") == b"1")
        pair.swap_roles()
        store.commit(lease, put(b"2"))
    assert pair.target.client.hget(f"{KEY}:t", "key") == b"2"


def test_reads_leave_an_old_primary_that_is_now_a_stale_replica(pair):
    with open_store(pair.url) as store:
        lease = store.claim(0, "a")
        pair.target.client.config_set("masterauth", "wrong")
        pair.swap_roles()
        pair.target.client.hset(KEY, "token", "b")
        eventually(lambda: not store.holds(lease), 5)


READS = {
    "get": lambda store: store.get(0, "t", ["key"]),
    "keys": lambda store: store.keys(0, "t"),
    "read": lambda store: store.read(0, ["t"]),
    "skim": lambda store: store.skim(0, {"t": 9})[0].size,
    "ranked": lambda store: store.ranked(0, "t", 0, 1),
}


@pytest.mark.parametrize("read", READS)
def test_what_was_read_from_a_server_that_is_behind_is_never_committed(pair, read):
    """Both answer as the primary, and the address goes from one to the other and back."""
    ahead, behind = pair.nodes
    with open_store(pair.url) as store:
        lease = store.commit(store.claim(0, "a"), put(b"1"))
        eventually(lambda: behind.client.hget(KEY, "revision") == b"1")
        behind.client.replicaof("no", "one")
        lease = store.commit(lease, put(b"2"))

        pair.target = behind
        store.close()
        READS[read](store)
        pair.target = ahead
        store.close()
        assert not store.holds(lease)
        with pytest.raises(Fenced):
            store.commit(lease, put(b"follows from 1"))
        assert store.holds(store.commit(store.claim(0, "b"), put(b"3")))


def test_a_claim_whose_reply_is_lost_is_not_made_on_a_second_server(pair, monkeypatch):
    first, second = pair.nodes
    second.client.replicaof("no", "one")
    evalsha = type(first.client).evalsha

    def lose_reply(client, *arguments):
        evalsha(client, *arguments)
        pair.target = second
        monkeypatch.undo()
        raise exceptions.ConnectionError("Connection closed by server.")

    monkeypatch.setattr(type(first.client), "evalsha", lose_reply)
    with open_store(pair.url) as store, pytest.raises(Outage):
        store.claim(0, "a")
    assert [each.client.hget(KEY, "token") for each in pair.nodes] == [b"a", None]


def test_a_commit_that_the_acl_would_stop_halfway_writes_nothing(node):
    node.client.execute_command("ACL", "SETUSER", "app", "on", ">pw", "~*", "+@all", "-zadd")
    with open_store(f"redis://app:pw@{node.address}") as store:
        with pytest.raises(Outage, match="may not run ZADD"):
            store.commit(store.claim(0, "a"), [TableWrite("t", puts={"k": b""}, ranks={"k": 1})])
        assert store.keys(0, "t") == []


def test_a_full_server_can_still_be_read(node):
    with open_store(f"redis://{node.address}") as store:
        store.commit(store.claim(0, "a"), put(b"1"))
        node.client.config_set("maxmemory", 1)
        assert [read(store) for read in READS.values()] == [[b"1"], ["key"], [{"key": b"1"}], 1, []]


def test_a_unix_socket_works(tmp_path_factory):
    folder = tmp_path_factory.mktemp("u")
    with (
        Node(folder, [f"unixsocket {folder}/s"]) as node,
        open_store(f"unix://{folder}/s") as store,
    ):
        store.claim(0, "a")
        assert node.client.hget(KEY, "token") == b"a"


@pytest.mark.parametrize(
    "error",
    [
        exceptions.RedisClusterException("no map"),
        exceptions.SlotNotCoveredError("no slot"),
        exceptions.ClusterDownError("The cluster is down"),
        exceptions.BusyLoadingError("Redis is loading the dataset in memory"),
        exceptions.ChildDeadlockedError(),
        exceptions.ResponseError("unknown command 'AUTH', with args beginning with: 'secret'"),
    ],
)
def test_each_error_is_an_outage_that_names_the_server(cluster, error):
    def fail(client):
        raise error

    with closing(Primaries(read_url(cluster.url))) as primaries, pytest.raises(Outage) as caught:
        primaries.run(KEY, fail)
    assert HOST in str(caught.value)
    assert "secret" not in str(caught.value)
    assert caught.value.__suppress_context__


def test_a_large_commit_is_stored_and_fenced_like_any_other(node, monkeypatch):
    monkeypatch.setattr("stream_app.adapters.redis_store._LARGE_COMMIT_BYTES", 0)
    with open_store(f"redis://{node.address}") as store:
        lease = store.commit(store.claim(0, "a"), put(value := bytes(range(256)) * 100))
        node.client.hset(KEY, "token", "b")
        with pytest.raises(Fenced):
            store.commit(lease, put(b"late"))
        assert store.get(0, "t", ["key"]) == [value]
