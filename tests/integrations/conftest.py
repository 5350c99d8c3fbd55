"""Fixtures that the Kafka tests share."""

from contextlib import closing

import pytest

from integrations.kafka_support import FIELDS, Topic
from streamridge import StreamingRidge
from streamridge.kafka import Runner


@pytest.fixture
def topic():
    with closing(Topic()) as topic:
        yield topic


@pytest.fixture
def runner_of(topic, tmp_path):
    def runner_of(template=None, fields=FIELDS, **keywords):
        settings = {"config": topic.config(), "topics": topic.name, "directory": tmp_path} | keywords
        return Runner(StreamingRidge() if template is None else template, fields, **settings)

    return runner_of
