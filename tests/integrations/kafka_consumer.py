"""The body of a consumer process. The fork server imports this once, so that each process starts with warm kernels."""

import os
import signal

from integrations.kafka_support import FIELDS
from streamridge import StreamingRidge, warmup
from streamridge.kafka import Runner, decode_json

warmup()


def main(config, topic, directory, signs, freeze_before_saving=False):
    """Leaves a file named for its process in `signs` once it is consuming, and another if it freezes."""
    sign, save = signs / str(os.getpid()), StreamingRidge.save

    def decode(message):
        sign.touch()
        return decode_json(message)

    def freeze_and_save(state, path):
        StreamingRidge.save = save
        sign.with_suffix(".frozen").touch()
        signal.raise_signal(signal.SIGSTOP)
        save(state, path)

    if freeze_before_saving:
        StreamingRidge.save = freeze_and_save
    runner = Runner(
        StreamingRidge(),
        FIELDS,
        config=config,
        topics=topic,
        directory=directory,
        decode=decode,
        checkpoint_seconds=0.15,
    )
    signal.signal(signal.SIGTERM, lambda *_: runner.stop())
    runner.run()
