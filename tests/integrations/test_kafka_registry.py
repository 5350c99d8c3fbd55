"""Confluent's own schema registry client, when the registry is out of order."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient

from integrations.kafka_support import GOOD, DeadLetters, consume


@pytest.fixture(params=["failing", "refusing connections"])
def registry(request, monkeypatch):
    """Confluent's client, of a schema registry on loopback that is out of order."""

    class Unavailable(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(503)

    def client_of(port):
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        return SchemaRegistryClient({"url": f"http://127.0.0.1:{port}", "max.retries": 0})

    if request.param == "failing":
        with HTTPServer(("127.0.0.1", 0), Unavailable) as server:
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            yield client_of(server.server_port)
            server.shutdown()
    else:
        with socket.socket() as deaf:
            deaf.bind(("127.0.0.1", 0))
            yield client_of(deaf.getsockname()[1])


def test_a_schema_registrys_outage_is_not_poison(topic, runner_of, registry):
    topic.send([GOOD])
    letters = DeadLetters()

    with pytest.raises(Exception, match=r"503|refused"):
        consume(runner_of(decode=lambda message: registry.get_schema(1), on_poison=letters), 1)

    assert not letters
    assert consume(runner_of(), 1).n_rows == 1
