"""librdkafka's mock cluster on loopback, with the controls that confluent-kafka does not wrap."""

import ctypes
from ctypes import c_char_p, c_int, c_int16, c_int32, c_int64, c_size_t, c_void_p

from confluent_kafka import cimpl

FETCH, LIST_OFFSETS, JOIN_GROUP = 1, 2, 11  # the protocol's numbers for these requests
PRODUCER = 0

librdkafka = ctypes.CDLL(cimpl.__file__)  # its symbols are found through the extension that links it
librdkafka.rd_kafka_conf_new.restype = librdkafka.rd_kafka_new.restype = c_void_p
librdkafka.rd_kafka_mock_cluster_new.restype = c_void_p
librdkafka.rd_kafka_mock_cluster_bootstraps.restype = c_char_p


class MockCluster:
    def __init__(self):
        settings = c_void_p(librdkafka.rd_kafka_conf_new())
        librdkafka.rd_kafka_conf_set(settings, b"log_level", b"3", None, c_size_t(0))
        self._client = c_void_p(librdkafka.rd_kafka_new(PRODUCER, settings, None, c_size_t(0)))
        self._cluster = c_void_p(librdkafka.rd_kafka_mock_cluster_new(self._client, 1))
        self.servers = self._call("cluster_bootstraps").decode()
        self.wait_for_first_members(milliseconds=0)

    def _call(self, name, *arguments):
        return getattr(librdkafka, f"rd_kafka_mock_{name}")(self._cluster, *arguments)

    def close(self):
        self._call("cluster_destroy")
        librdkafka.rd_kafka_destroy(self._client)

    def wait_for_first_members(self, milliseconds):
        self._call("group_initial_rebalance_delay_ms", c_int32(milliseconds))

    def fail_next(self, request, *codes):
        self._call("push_request_errors_array", c_int16(request), c_size_t(len(codes)), (c_int * len(codes))(*codes))

    def stop_failing(self, request):
        self._call("clear_request_errors", c_int16(request))

    def set_topic_error(self, topic, code):
        self._call("topic_set_error", topic.encode(), c_int(code))

    def delete_before(self, topic, partition, offset):
        """What retention does."""
        assert self._call("partition_delete_records", topic.encode(), c_int32(partition), c_int64(offset)) == 0
