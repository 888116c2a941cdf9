"""The DNS and NTP servers that a node needs to be healthy. They answer on the machines' own network."""

import functools
import socket
import struct
import threading
import time
from collections.abc import Callable

ADDRESS = "192.0.2.1"
SECONDS_FROM_1900_TO_1970 = 2_208_988_800


def no_such_domain(query: bytes) -> bytes:
    """The query itself, with the flags of an answer and the code NXDOMAIN."""
    return query[:2] + b"\x81\x83" + query[4:]


def current_time(request: bytes) -> bytes:
    """As a server of stratum 2 gives it: see RFC 4330."""
    now = struct.pack("!Q", int((time.time() + SECONDS_FROM_1900_TO_1970) * 2**32))
    return struct.pack("!BBbb12x", 0x24, 2, 6, -20) + now + request[40:48] + now + now


def answer_forever(server: socket.socket, answer: Callable[[bytes], bytes]) -> None:
    while True:
        request, client = server.recvfrom(512)
        server.sendto(answer(request), client)


@functools.cache
def start() -> None:
    """They run until the process ends."""
    for port, answer in ((53, no_such_domain), (123, current_time)):
        server = socket.socket(type=socket.SOCK_DGRAM)
        server.bind((ADDRESS, port))
        threading.Thread(target=answer_forever, args=(server, answer), daemon=True).start()
