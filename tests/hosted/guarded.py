"""A broker whose second port wants SASL and obeys ACLs. On its first, anyone may do anything."""

from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace

from kafka import KafkaAdminClient

from stream_app.local.kafka_jars import find_kafka_jars
from stream_app.local.ports import HOST, free_ports
from stream_app.local.programs import find_java, find_redis
from stream_app.local.servers import kafka_server, redis_server

SECURITY = "org.apache.kafka.common.security"


@contextmanager
def guarded_servers(folder, overrides, jars=None):
    """Start that broker and a Redis. The guarded listener is named SASL_PLAINTEXT."""
    java = find_java(print)
    open_port, port, controller, redis_port = free_ports(4)
    listeners = f"PLAINTEXT://{HOST}:{open_port},SASL_PLAINTEXT://{HOST}:{port}"
    settings = {
        "listeners": f"{listeners},CONTROLLER://{HOST}:{controller}",
        "advertised.listeners": listeners,
        "listener.security.protocol.map": (
            "PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT"
        ),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    jars = jars or find_kafka_jars(java, print)
    kafka = kafka_server(java, jars, folder, open_port, controller, settings | overrides)
    with ExitStack() as stack:
        for server in (redis_server(find_redis(print), folder, redis_port), kafka):
            stack.callback(server.kill)
            server.start()
        admin = KafkaAdminClient(bootstrap_servers=f"{HOST}:{open_port}")
        yield SimpleNamespace(
            brokers=f"{HOST}:{port}",
            open_brokers=f"{HOST}:{open_port}",
            redis_url=f"redis://{HOST}:{redis_port}/0",
            admin=stack.enter_context(closing(admin)),
            log=kafka.log,
        )
