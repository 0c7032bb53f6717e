"""Free loopback ports."""

import random
import socket
from collections.abc import Sequence
from itertools import islice

from stream_app.local.errors import LocalError

HOST = "127.0.0.1"
# Below the ports that kernels lend to outgoing connections, one of which could otherwise take a
# stopped server's port before it starts again.
_PORTS = range(20_000, 32_000)


def free_ports(count: int, preferred: Sequence[int] = ()) -> list[int]:
    """`count` different free ports: those preferred, if all of them are free."""
    if len(preferred) == count and all(map(_is_free, preferred)):
        return list(preferred)
    # Not the shared generator: two programs that seed it alike would choose the same ports.
    shuffled = random.SystemRandom().sample(_PORTS, 200)
    ports = list(islice(filter(_is_free, shuffled), count))
    if len(ports) < count:
        raise LocalError(f"found no free port on {HOST}")
    return ports


def _is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True
