"""`examine_redis` on real servers that are each set up wrongly in one way."""

import re
from contextlib import closing

import pytest
import trustme

from stream_app.adapters.redis_checks import examine_redis
from stream_app.adapters.redis_store import RedisStore
from stream_app.local.ports import HOST, free_ports
from stream_app.settings import Settings
from tests.faults import test_contract as contract
from tests.hosted.redis_servers import SERVICE, Node

BRIEF = "socket_connect_timeout=0.3"


def problems(url, **settings):
    results = examine_redis(Settings(redis_url=url, **settings))
    assert results
    assert "secret" not in str(results)
    return [
        f"{each.level}: {each.subject}: {each.message}" for each in results if each.level != "ok"
    ]


def expect(url, *patterns, **settings):
    found = problems(url, **settings)
    assert len(found) == len(patterns), found
    assert all(map(re.match, patterns, found)), found


@pytest.mark.parametrize(
    ("lines", "patterns"),
    [
        ([], []),
        (["maxmemory-policy volatile-lru"], []),
        (["maxmemory-policy allkeys-lru"], ["error: Redis's eviction.*set it to noeviction"]),
        (["appendonly no"], ["warning: Redis's persistence.*loses all state.*appendonly yes"]),
        (["appendonly no", "save 60 1"], ["warning: Redis's persistence.*has not saved"]),
        (["maxmemory 1"], ["unreachable: Redis's writes.*is full", "warning: Redis's memory"]),
        (["min-replicas-to-write 1"], ["unreachable: Redis's writes.*NOREPLICAS"]),
        (["requirepass secret"], ["error: Redis: Redis refused the user name or password"]),
        (['rename-command INFO ""', "maxmemory-policy allkeys-lfu"], ["error: Redis's eviction"]),
        (['rename-command CONFIG ""', "appendonly no"], ["warning: Redis's persistence"]),
        (['rename-command HELLO ""'], []),
        (
            ["user default on nopass ~* +@all -info -config"],
            ["warning: Redis's eviction.*make sure", "warning: Redis's persistence.*make sure"],
        ),
        (['rename-command EVALSHA ""'], ["error: Redis's permissions.*no Lua scripts"]),
        (["user default on nopass ~{other:* +@all"], ["error: Redis's permissions.*key"]),
    ],
)
def test_one_server(tmp_path, lines, patterns):
    with Node(tmp_path, lines) as node:
        expect(f"redis://{node.address}", *patterns)


def test_addresses_that_are_no_primary(tmp_path):
    (closed,) = free_ports(1)
    expect("redis:/x", "error: Redis: `redis_url` must look like")
    expect(f"redis://{HOST}:{closed}", f"unreachable: Redis.*{closed}.*Check that Redis runs")
    with Node(tmp_path, [f"replicaof {HOST} {closed}"]) as node:
        expect(f"redis://{node.address}", "unreachable: Redis's writes.*It is a replica")
        expect(f"redis://{node.address}/99", "error.*no database of the number")
        expect(f"redis://:secret@{node.address}", "error.*refused the user name or password")
        expect(f"redis://{node.address},{HOST}:{closed}", "error.*not part of a cluster")
        expect(f"redis+sentinel://{node.address}/n", "error.*is no sentinel")
        node.freeze()
        expect(f"redis://{node.address}?{BRIEF}", "unreachable: Redis.*Timeout")


def test_tls(tmp_path):
    authority, (port,) = trustme.CA(), free_ports(1)
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(own := tmp_path / "own")
    lines = [f"tls-port {port}", f"tls-cert-file {own}", f"tls-key-file {own}"]
    with Node(tmp_path, [*lines, f"tls-ca-cert-file {ca}"]) as node:
        url = f"rediss://{HOST}:{port}"
        expect(f"{url}?ssl_ca_certs={ca}&ssl_certfile={own}")
        expect(url, "error.*certificate is not trusted.*ssl_ca_certs")
        expect(f"{url}?ssl_ca_certs={ca}", "(error|unreachable).*client certificate")
        expect(f"{url}?ssl_ca_certs={ca}.absent", "error.*`ssl_ca_certs`.*No such file")
        expect(f"{url}?ssl_ca_certs={node.log}", "error.*certificate in PEM")
        expect(f"redis://{HOST}:{port}", "unreachable.*begin it with rediss")
        expect(f"rediss://{node.address}?{BRIEF}", "unreachable.*no TLS, begin it with redis")


def run_the_store(url):
    with closing(RedisStore(Settings(redis_url=url))) as store:
        contract.test_store_clears_then_deletes_then_puts(contract.Redis(store, None, None))


def test_sentinel(tmp_path):
    (closed,) = free_ports(1)
    with Node(tmp_path, ["requirepass secret"]) as primary:
        lines = [
            f"sentinel monitor {SERVICE} {HOST} {primary.port} 1",
            f"sentinel auth-pass {SERVICE} secret",
            "requirepass other-secret",
        ]
        with Node(tmp_path, lines, sentinel=True) as sentinel:
            login, alone = "?sentinel_password=other-secret", "warning: Redis's replicas"
            url = f"redis+sentinel://:secret@{sentinel.address}"
            expect(f"{url}/{SERVICE}{login}", "warning.*lists one sentinel", alone)
            expect(f"{url}/{SERVICE}", "error.*`\\?sentinel_password=`")
            expect(f"{url}/wrong{login}", f"error.*it has {SERVICE}")
            expect(f"redis://:other-secret@{sentinel.address}", "error.*is a sentinel")
            url = f"redis+sentinel://:secret@{HOST}:{closed},{sentinel.address}/{SERVICE}/2{login}"
            expect(url, f"warning: Redis's sentinels.*{closed}", alone)
            run_the_store(url)
