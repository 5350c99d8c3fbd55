"""Learn from Kafka topics, counting every message once. Needs the `kafka` extra."""

from streamridge.distributed.directory import load_merged
from streamridge.kafka.checkpoints import rewind
from streamridge.kafka.partition import PartitionStats
from streamridge.kafka.records import Fields, decode_json
from streamridge.kafka.runner import Runner

__all__ = ["Fields", "PartitionStats", "Runner", "decode_json", "load_merged", "rewind"]
