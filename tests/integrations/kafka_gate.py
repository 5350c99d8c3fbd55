"""A server on loopback that speaks Kafka's protocol as far as the SASL handshake, which librdkafka's mock lacks."""

import socketserver
import struct
import threading
from contextlib import contextmanager, suppress

METADATA, SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE = 3, 17, 18, 36
SASL_AUTHENTICATION_FAILED = 58


def text(words):
    return struct.pack(">h", len(words)) + words


def versions():
    """In version 3 of the reply, whose arrays count from 1 and whose records end in an empty list of tags."""
    newest = dict.fromkeys(range(15), 1) | {SASL_HANDSHAKE: 1, API_VERSIONS: 3, SASL_AUTHENTICATE: 0}
    rows = b"".join(struct.pack(">hhhb", request, 0, version, 0) for request, version in newest.items())
    return struct.pack(">hb", 0, len(newest) + 1) + rows + struct.pack(">ib", 0, 0)


REPLIES = {
    API_VERSIONS: versions(),
    SASL_HANDSHAKE: struct.pack(">hi", 0, 1) + text(b"PLAIN"),
    SASL_AUTHENTICATE: struct.pack(">h", SASL_AUTHENTICATION_FAILED) + text(b"Invalid password") + bytes(4),
}


class WrongPassword(socketserver.StreamRequestHandler):
    hangs_up_at = None

    def handle(self):
        with suppress(ConnectionError):
            while length := self.rfile.read(4):
                request, _, number = struct.unpack_from(">hhi", self.rfile.read(int.from_bytes(length)))
                if request == self.hangs_up_at:
                    return
                self.wfile.write(struct.pack(">ii", 4 + len(REPLIES[request]), number) + REPLIES[request])


class DownInHandshake(WrongPassword):
    hangs_up_at = SASL_HANDSHAKE


class DownInAuthentication(WrongPassword):
    hangs_up_at = SASL_AUTHENTICATE


class NoTls(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(ConnectionError):
            self.wfile.write(b"this port is in plain text")
            self.rfile.read()


@contextmanager
def serving(handler):
    """Gives the address."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield "{}:{}".format(*server.server_address)
        finally:
            server.shutdown()
