"""Faults that are not the messages' own must not use the messages up."""

import errno
import gzip
import json

import numpy as np
import pytest

from integrations.kafka_support import FIELDS, GOOD, DeadLetters, consume
from integrations.support import make_records
from oracles import assert_fit, batch_fit
from streamridge import InputError, StreamingRidge
from streamridge.inputs import schema
from streamridge.kafka import Fields, decode_json, load_merged


def renamed(record):
    return {"alpha" if name == "a" else name: value for name, value in record.items()}


def mended_decoder(message):
    record = decode_json(message)
    return {"a": record.get("alpha")} | record


@pytest.mark.parametrize("outage", [ConnectionRefusedError(), OSError(errno.ENETUNREACH, "unreachable")])
def test_an_outage_is_known_as_the_cause_of_another_error(topic, runner_of, outage):
    def decode(message):
        raise RuntimeError("could not decode") from outage

    topic.send([GOOD])
    with pytest.raises(RuntimeError, match="could not decode"):
        consume(runner_of(decode=decode, on_poison=DeadLetters()), 1)
    assert consume(runner_of(), 1).n_rows == 1


def test_bad_data_is_poison_even_as_an_os_error(topic, runner_of):
    topic.send([b"not gzip", gzip.compress(json.dumps(GOOD).encode())], partition=0)
    letters = DeadLetters()
    runner = runner_of(decode=lambda message: json.loads(gzip.decompress(message.value())), on_poison=letters)
    assert consume(runner, 2).n_rows == 1
    assert letters.places == [(0, 0)]


@pytest.mark.parametrize("on_invalid", ["raise", "skip"])
def test_a_renamed_field_stops_every_run_until_the_decoder_is_mended(topic, runner_of, tmp_path, on_invalid):
    X, y, records = make_records(20_100)
    topic.send([*records[:100], *map(renamed, records[100:])])
    template, letters = StreamingRidge(on_invalid=on_invalid), DeadLetters()

    for _ in range(2):
        with pytest.raises(InputError, match=r"messages in a row were refused.*'a'.*poison_limit"):
            consume(runner_of(template, on_poison=letters, checkpoint_seconds=0), 20_100)
    assert len(set(letters)) == len(letters) <= 4 * 1000  # no partition goes past the limit
    runner = runner_of(template, decode=mended_decoder)
    consume(runner, 20_100)

    assert load_merged(tmp_path).n_rows == 20_100
    assert_fit(load_merged(tmp_path).solve(), batch_fit(X, y))
    assert sum(stats.refused for stats in runner.stats().values()) == 0


@pytest.mark.parametrize("on_invalid", ["raise", "skip"])
def test_poison_is_passed_over_up_to_the_limit_and_counted_once(topic, runner_of, on_invalid):
    topic.send([GOOD, *[renamed(GOOD)] * 5, None, *[renamed(GOOD)] * 5, GOOD], partition=0)
    template, letters = StreamingRidge(on_invalid=on_invalid), DeadLetters()

    with pytest.raises(InputError, match=f"10 messages in a row .* from offset 1 of {topic.name}/0"):
        consume(runner_of(template, on_poison=letters, poison_limit=10), 13)
    runner = runner_of(template, on_poison=letters, poison_limit=11)
    merged = consume(runner, 13)

    assert (merged.n_rows, len(letters), runner.stats()[f"{topic.name}/0"].refused) == (2, 10, 10)
    assert merged.n_refused == (10 if on_invalid == "skip" else 0)


@pytest.mark.parametrize("on_invalid", ["raise", "skip"])
def test_a_level_that_would_pass_a_limit_is_poison(topic, runner_of, monkeypatch, on_invalid):
    monkeypatch.setattr(schema, "MOST_FEATURES", 5)  # a model at the true limit takes gigabytes
    X, y, records = make_records(100)
    regions = np.arange(100) % 2
    orders = [record | {"region": f"r{region}"} for record, region in zip(records, regions, strict=True)]
    topic.send([*orders[:70], GOOD | {"region": "one too many"}, *orders[70:]], partition=0)
    template, letters = StreamingRidge(categorical=["region"], on_invalid=on_invalid), DeadLetters()

    merged = consume(runner_of(template, Fields([*FIELDS.features, "region"], "y"), on_poison=letters), 101)

    [(_, offset, reason)] = letters
    assert offset == 70
    assert "column 'region' has the new value 'one too many'" in reason
    assert_fit(merged.solve(), batch_fit(np.column_stack([X, np.eye(2)[regions]]), y))
