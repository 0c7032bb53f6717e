"""The store and the checks with ACLs and TLS on a cluster and Sentinel, and with silent servers."""

import logging
import re
import time
from pathlib import Path

import pytest
import trustme

from stream_app.adapters.redis_store import lease_key
from stream_app.local.ports import HOST
from stream_app.runtime.ports import Outage
from tests.adapters.test_redis_checks import expect, problems, run_the_store
from tests.adapters.test_redis_store import open_store
from tests.faults.deployment import patiently
from tests.hosted.redis_servers import SERVICE, Node, redis_cluster

PAGE = Path(__file__).parents[2] / "docs/redis.md"
ALONE = "warning: Redis's replicas"


@pytest.fixture
def tls(tmp_path):
    """Give the lines that leave a server only TLS, and the authority's file."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(own := tmp_path / "own")
    files = [f"tls-cert-file {own}", f"tls-key-file {own}", f"tls-ca-cert-file {ca}"]
    return ["port 0", "tls-port PORT", "tls-auth-clients no", "tls-replication yes", *files], ca


def test_a_cluster_with_tls_and_a_password(tmp_path, tls, caplog):
    lines, ca = tls
    lines += ["tls-cluster yes", "requirepass secret"]
    login = {"ssl": True, "ssl_ca_certs": str(ca), "password": "secret"}
    with redis_cluster(tmp_path, 2, 0, lines, login) as cluster, caplog.at_level(logging.DEBUG):
        url = f"rediss://:secret@{cluster.nodes[0].address}?ssl_ca_certs={ca}"
        expect(url, ALONE, ALONE)
        run_the_store(url)
        assert all(each.client.info("commandstats")["cmdstat_evalsha"] for each in cluster.nodes)
        expect(url.replace("secret", "wrong-secret"), "error.*refused the user name or password")
    assert "secret" not in caplog.text.replace(str(tmp_path), "")


def test_sentinel_with_tls_and_users_of_its_own(tmp_path, tls):
    lines, ca = tls
    with Node(tmp_path, [*lines, "requirepass secret"]) as primary:
        lines += [
            f"sentinel monitor {SERVICE} {HOST} {primary.port} 1",
            f"sentinel auth-pass {SERVICE} secret",
            "user default off",
            "user asker on >other-secret +sentinel|masters",
        ]
        with Node(tmp_path, lines, sentinel=True) as sentinel:
            login = "sentinel_username=asker&sentinel_password=other-secret"
            url = f"rediss+sentinel://:secret@{sentinel.address}/{SERVICE}?{login}"
            expect(url, "error.*certificate is not trusted")
            expect(f"{url}&ssl_ca_certs={ca}", "warning.*lists one sentinel", ALONE)
            run_the_store(f"{url}&ssl_ca_certs={ca}")


def test_the_manuals_acl_suffices_on_a_cluster_and_each_missing_command_is_named(tmp_path):
    (rule,) = re.findall(r"^ACL SETUSER (.*?)```", PAGE.read_text(), re.M | re.S)
    user, *rule = rule.replace("PASSWORD", "secret").split()
    with redis_cluster(tmp_path, primaries=1, replicas=0) as cluster:
        (node,) = cluster.nodes
        url = f"redis://{user}:secret@{node.address}"

        def allow(*more):
            node.client.flushall()
            node.client.script_flush()
            node.client.execute_command("ACL", "SETUSER", user, "reset", *rule, *more)

        allow()
        expect(url, "warning: Redis's replicas.*has no replica")
        assert node.client.dbsize() == 0
        run_the_store(url)
        for command in [word[1:] for word in rule if word[0] == "+" and word != "+info"]:
            allow(f"-{command}")
            with pytest.raises(Outage):
                run_the_store(url)
            (error,) = [each for each in problems(url) if each.startswith("error")]
            assert command in error

        expect(f"redis://{node.address}/1", "error.* /0 ")


def test_every_primary_of_a_cluster_is_checked_and_one_that_hangs_spares_the_others(tmp_path):
    with redis_cluster(tmp_path, 2, 0, ["cluster-require-full-coverage no"]) as cluster:
        owners = {cluster.primary_of(lease_key("stream-app", n)): n for n in range(4)}
        other, seed = cluster.nodes
        other.client.config_set("maxmemory-policy", "allkeys-random")
        (error,) = [each for each in problems(cluster.url) if each.startswith("error")]
        assert f"{other.address} has maxmemory-policy allkeys-random" in error

        other.freeze()
        url = f"{cluster.url}?socket_connect_timeout=0.3"
        with open_store(url) as store:
            with pytest.raises(Outage, match=other.address):
                store.claim(owners[other], "a")
            assert store.holds(store.claim(owners[seed], "a"))
        assert any(re.match(f"unreachable.*{other.address}", each) for each in problems(url))


def test_a_server_that_hangs_costs_one_wait_and_not_one_for_each_partition(tmp_path):
    brief = "socket_timeout=1&socket_connect_timeout=1"
    with Node(tmp_path) as node, open_store(f"redis://{node.address}?{brief}") as store:
        lease = store.claim(0, "a")
        before = node.client.info()["total_connections_received"]
        node.freeze()
        for partition in range(12):
            with pytest.raises(Outage, match=node.address):
                store.skim(partition, {"t": 9})
        node.thaw()
        time.sleep(0.1)
        assert node.client.info()["total_connections_received"] - before <= 2
        assert patiently(lambda: store.holds(lease))
