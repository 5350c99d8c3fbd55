"""Starting from a model that has rows, and restarting with other fields."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pytest

from integrations.kafka_support import FIELDS, GOOD, DeadLetters, consume, messages_in, running
from integrations.support import make_records
from oracles import assert_fit, batch_fit
from streamridge import Backtest, CheckpointError, Decay, InputError, KeyedRidge, MergeError, StreamingRidge
from streamridge.kafka import Fields, decode_json, load_merged
from streamridge.terms import Category, Filled

X, Y, RECORDS = make_records(400)
HOUR = timedelta(hours=1)


def columns(rows, names="abc"):
    return {name: X[rows, "abc".index(name)] for name in names}


def seed_of(rows=np.s_[:100], names="abc", **options):
    seed = StreamingRidge(**options)
    seed.update(columns(rows, names), Y[rows])
    return seed


def test_a_seed_counts_once_among_partitions_runners_and_restarts(topic, runner_of, tmp_path):
    def runner_in(group):
        return runner_of(seed_of(), config=topic.config() | {"group.id": topic.name + group}, checkpoint_seconds=0)

    with ThreadPoolExecutor(4) as threads:  # the mock keeps a group waiting for a member that left during a rebalance
        first, second, third, _ = threads.map(runner_in, "aabb")
    assert first.merged().n_rows == load_merged(tmp_path).n_rows == 100

    topic.send(RECORDS[100:200])
    with running(first) as wait_for, running(second):
        wait_for(lambda: messages_in(load_merged(tmp_path)) == 100)
    topic.send(RECORDS[200:300])
    assert consume(third, 200).n_rows == 300
    topic.send(RECORDS[300:])
    last = runner_of(StreamingRidge(alpha=7))

    assert_fit(consume(last, 300).solve(), batch_fit(X, Y, alpha=7))
    assert_fit(load_merged(tmp_path).solve(), batch_fit(X, Y, alpha=7))
    assert (load_merged(tmp_path).n_rows, sum(stats.rows for stats in last.stats().values())) == (400, 300)


def test_a_keyed_backtest_starts_a_runner(topic, runner_of, tmp_path):
    times, shops = 1.7e9 + 60 * np.arange(400), np.arange(400) % 3
    test = Backtest(KeyedRidge(StreamingRidge(memory=Decay(HOUR))))
    test.run(columns(np.s_[:100]), Y[:100], keys=shops[:100], time=times[:100])
    topic.send([RECORDS[row] | {"at": times[row], "shop": row % 3} for row in range(100, 400)])

    consume(runner_of(test.model(), Fields(FIELDS.features, "y", time="at", key="shop")), 300)

    for shop in range(3):
        weights = 0.5 ** ((times[shop::3][-1] - times[shop::3]) / 3600)
        assert_fit(load_merged(tmp_path)[shop].solve(), batch_fit(X[shop::3], Y[shop::3], weights=weights))


def test_a_seed_from_arrays_takes_the_names_of_the_fields_in_order(topic, runner_of, tmp_path):
    seed = StreamingRidge()
    seed.update(X[:100], Y[:100])
    topic.send([record | {"minutes": record["y"]} for record in RECORDS[100:]])

    merged = consume(runner_of(seed, Fields(FIELDS.features, "minutes"), on_predictions=lambda *_: None), 300)

    assert (merged.columns, merged.targets) == (("a", "b", "c"), ("minutes",))
    assert_fit(merged.solve(), batch_fit(X, Y))
    with pytest.raises(CheckpointError, match="expected"):
        runner_of(seed, Fields(["c", "b", "a"], "minutes")).run()


def test_predictions_come_from_the_seed_and_the_partitions_own_rows(topic, runner_of):
    seen = []
    for stop in (110, 120):
        topic.send(RECORDS[stop - 10 : stop], partition=2)
        consume(runner_of(seed_of(), on_predictions=lambda *batch: seen.extend(batch[2])), stop - 100)

    for row in (100, 110):
        coef, intercept = batch_fit(X[:row], Y[:row])
        assert seen[row - 100] == pytest.approx(X[row] @ coef + intercept)


def test_a_seed_that_has_read_some_of_the_topic_goes_on_from_there(topic, runner_of, tmp_path):
    topic.send(RECORDS[:200])
    seed = consume(runner_of(directory=tmp_path / "old"), 200)
    topic.send(RECORDS[200:], partition=1)

    merged = consume(runner_of(seed, directory=tmp_path / "new", on_predictions=lambda *_: None), 400)

    assert merged.n_rows == 400
    assert_fit(load_merged(tmp_path / "new").solve(), batch_fit(X, Y))


def test_rows_that_did_not_begin_the_directory_are_refused(topic, runner_of, tmp_path):
    topic.send(RECORDS[:20])
    learned = consume(runner_of(directory=tmp_path / "unseeded"), 20)
    runner_of(seed_of())

    with pytest.raises(CheckpointError, match=r"began with no rows.*template\.blank\(\)"):
        runner_of(learned, directory=tmp_path / "unseeded")
    for other in (seed_of(np.s_[:101]), seed_of(np.s_[100:200])):
        with pytest.raises(CheckpointError, match="began with other rows"):
            runner_of(other)

    assert_fit(runner_of(seed_of(np.s_[99::-1], alpha=3)).merged().solve(), batch_fit(X[:100], Y[:100], alpha=3))


@pytest.mark.parametrize("features", [["a", "b"], ["a", "b", "d"]])
def test_a_seed_with_other_columns_is_refused_and_not_saved(runner_of, tmp_path, features):
    with pytest.raises(InputError, match=r"rows predict \('y',\) from \('a', 'b', 'c'\)"):
        runner_of(seed_of(), Fields(features, "y"))
    assert not list(tmp_path.iterdir())


def test_a_seed_that_counts_rows_is_refused_over_several_partitions(runner_of):
    seed = KeyedRidge(StreamingRidge(memory=Decay(10)))
    seed.update(columns(np.s_[:10]), Y[:10], keys=[1] * 10)
    with pytest.raises(InputError, match="no common order"):
        consume(runner_of(seed, Fields(FIELDS.features, "y", key="shop")), 1)


@pytest.mark.parametrize("features", ["acb", "abc"])
def test_a_restart_adds_a_column_also_to_the_seed_and_idle_partitions(topic, runner_of, tmp_path, features):
    topic.send(RECORDS[100:200])
    consume(runner_of(seed_of(names="ac"), Fields(["a", "c"], "y")), 100)
    topic.send(RECORDS[200:], partition=3)

    merged = consume(runner_of(seed_of(names="ac"), Fields(list(features), "y")), 300)

    design = np.column_stack([X[:, 0], X[:, 2], X[:, 1] * (np.arange(400) >= 200)])
    for model in (merged, load_merged(tmp_path)):
        in_order = [model.columns.index(name) for name in "acb"]
        np.testing.assert_allclose(model.solve().coef[in_order], batch_fit(design, Y)[0])


def test_a_restart_adds_a_target_with_an_alpha_of_its_own(topic, runner_of, tmp_path):
    topic.send(RECORDS[:200])
    consume(runner_of(StreamingRidge(alpha=[2])), 200)
    topic.send([record | {"z": record["a"] ** 2} for record in RECORDS[200:]], partition=0)

    consume(runner_of(StreamingRidge(alpha=[2, 5]), Fields(FIELDS.features, ["y", "z"])), 400)

    expected = [batch_fit(X, Y, alpha=2)[0], batch_fit(X[200:], X[200:, 0] ** 2, alpha=5)[0]]
    np.testing.assert_allclose(load_merged(tmp_path).solve().coef, expected)


@pytest.mark.parametrize("had_terms", [False, True])
def test_a_restart_adds_a_filled_term(topic, runner_of, tmp_path, had_terms):
    topic.send(RECORDS[:200])
    template, fields = StreamingRidge(terms=["a", "b"] if had_terms else ()), Fields(["a", "b"], "y")
    consume(runner_of(template, fields), 200)
    topic.send(RECORDS[200:], partition=0)

    consume(runner_of(StreamingRidge(terms=["a", "b", Filled("c")]), Fields(target="y")), 400)

    missing = np.arange(400) < 200
    assert_fit(load_merged(tmp_path).solve(), batch_fit(np.column_stack([X[:, :2], X[:, 2] * ~missing, missing]), Y))


@pytest.mark.parametrize(
    ("template", "fields", "message"),
    [
        (StreamingRidge(categorical=["d"]), Fields([*"abcd"], "y"), "categorical"),
        (StreamingRidge(terms=[*"abc", Category("d")]), Fields(target="y"), "cannot be added"),
        (StreamingRidge(), Fields([*"abc"], ["z", "y"]), "any new ones last"),
        (StreamingRidge(penalty_factor=[0, 1, 1, 1]), Fields([*"dabc"], "y"), "any new ones last"),
    ],
)
def test_what_cannot_be_added_is_refused(topic, runner_of, template, fields, message):
    topic.send([GOOD])
    consume(runner_of(), 1)
    with pytest.raises(CheckpointError, match=message):
        runner_of(template, fields).run()


@pytest.mark.parametrize("on_invalid", ["raise", "skip"])
def test_settings_that_refused_every_row_can_be_mended(topic, runner_of, on_invalid):
    topic.send([GOOD | {"region": "north"}] * 8)
    fields = Fields(["a", "region"], "y")
    consume(runner_of(StreamingRidge(on_invalid=on_invalid), fields, on_poison=DeadLetters()), 8)

    runner = runner_of(StreamingRidge(categorical=["region"]), fields)
    with running(runner) as wait_for:
        wait_for(lambda: runner.merged().n_rows == 8)


@pytest.mark.parametrize("change", [{"key": "zone"}, {"time": "sent"}, {"time": None}, {"weight": "b"}])
def test_another_key_time_or_weight_is_refused(topic, runner_of, tmp_path, change):
    roles, template = {"key": "city", "time": "at"}, KeyedRidge(StreamingRidge(memory=Decay(HOUR)))
    row = GOOD | {"city": "oslo", "zone": 1, "at": 1.7e9, "sent": 1.7e9}
    topic.send([row, row])
    consume(runner_of(template, Fields(["a"], "y", **roles), directory=tmp_path / "first"), 2)
    other_fields = Fields(["a"], "y", **roles | change)

    with pytest.raises(CheckpointError, match=r"has the fields .*'city'.*; expected"):
        runner_of(template, other_fields, directory=tmp_path / "first").run()

    # As if two runners had begun at once, with a partition each.
    consume(runner_of(template, other_fields, directory=tmp_path / "second"), 2)
    shutil.rmtree(tmp_path / "first" / f"{topic.name}-1")
    shutil.move(tmp_path / "second" / f"{topic.name}-1", tmp_path / "first")
    with pytest.raises(MergeError, match="learned with the fields"):
        load_merged(tmp_path / "first")


@pytest.mark.parametrize("culprit", ["decode", "on_predictions"])
def test_a_message_may_be_changed_after_it_came(topic, runner_of, culprit):
    def decode(message):
        record = decode_json(message)
        message.set_value(b"read")
        return record

    hooks = {"decode": decode, "on_predictions": lambda messages, *_: messages[-1].set_value(None)}
    for stop in (200, 400):
        topic.send(RECORDS[stop - 200 : stop])
        merged = consume(runner_of(**{culprit: hooks[culprit]}), stop)

    assert_fit(merged.solve(), batch_fit(X, Y))


def test_a_checkpoint_of_0_2_0_resumes_though_its_decoder_changed_the_message(topic, runner_of, tmp_path):
    topic.send(RECORDS, partition=0, timestamp=1234)
    source, state = f"{topic.name}/0", StreamingRidge()
    state.update(columns(np.s_[:100]), Y[:100], source=source, offsets=range(100))
    landmark = {"offset": 99, "timestamp": 1234, "checksum": 5}
    state.metadata[f"kafka/{source}"] = {"landmark": landmark, "passed_over": 0, "expired": 0}
    (tmp_path / f"{topic.name}-0").mkdir()
    state.save(tmp_path / f"{topic.name}-0" / f"{100:019d}-1.ridge")

    assert_fit(consume(runner_of(), 400).solve(), batch_fit(X, Y))
