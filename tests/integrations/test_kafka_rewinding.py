"""`keep=` and `rewind`."""

import itertools
import multiprocessing
import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

from frozen.kafka_scenario import DIRECTORY as FROZEN
from integrations.kafka_support import CLASSIC_GROUP, REAL_BROKERS, consume, messages_in, running
from integrations.support import make_records
from oracles import assert_fit, batch_fit
from streamridge import CheckpointError, InputError, NoDataError, StreamingRidge
from streamridge.kafka import checkpoints, decode_json, load_merged, rewind
from streamridge.kafka.checkpoints import Tenure

X, Y, RECORDS = make_records(400)
DAY = timedelta(days=1)


def now():
    return datetime.now(UTC)


def stuck(message):
    return decode_json(message) | {"y": 65535}


def save(tenure, position):
    state = StreamingRidge()
    state.update(X[:position], Y[:position], source=tenure.folder.name.replace("-", "/"), offsets=range(position))
    tenure.save(state, position, time.time_ns())


@pytest.fixture
def spoiled(topic, runner_of):
    """The time between 100 rows that were learned well and 200 that were not. One partition had none of the first."""
    for partition in range(2):
        topic.send(RECORDS[partition:100:2], partition=partition)
    consume(runner_of(keep=DAY), 100)
    moment = now()
    topic.send(RECORDS[100:300])
    consume(runner_of(keep=DAY, decode=stuck), 300)
    return moment


def test_a_mended_decoder_learns_a_stretch_again(topic, runner_of, tmp_path, spoiled):
    positions = rewind(tmp_path, to=spoiled)

    assert list(positions.items()) == [(f"{topic.name}/{number}", at) for number, at in enumerate([50, 50, 0, 0])]
    assert_fit(load_merged(tmp_path).solve(), batch_fit(X[:100], Y[:100]))
    topic.send(RECORDS[300:])
    assert consume(runner_of(keep=DAY), 400).n_rows == 400
    assert_fit(load_merged(tmp_path).solve(), batch_fit(X, Y))


def test_it_goes_back_further_as_far_as_the_seed_and_can_be_undone(topic, runner_of, tmp_path):
    seed = StreamingRidge()
    seed.update(X[:100], Y[:100])
    moments = []
    for stop in (200, 300, 400):
        moments.append(now())
        topic.send(RECORDS[stop - 100 : stop])
        consume(runner_of(seed, keep=DAY), stop - 100)

    for rows, moment in [(300, moments[2].replace(tzinfo=None)), (100, moments[0] - 400 * DAY)]:
        rewind(tmp_path, to=moment)
        assert_fit(load_merged(tmp_path).solve(), batch_fit(X[:rows], Y[:rows]))
    shutil.rmtree(tmp_path / "rewind.2")

    assert load_merged(tmp_path).n_rows == 300
    assert_fit(consume(runner_of(seed, keep=DAY), 300).solve(), batch_fit(X, Y))


def test_runners_that_are_alive_go_back_with_it(topic, runner_of, tmp_path, spoiled):
    first, second = (runner_of(config=topic.config(CLASSIC_GROUP), keep=DAY, checkpoint_seconds=0) for _ in range(2))
    with running(first) as wait_for, running(second):
        topic.send(RECORDS[300:350])
        wait_for(lambda: messages_in(load_merged(tmp_path)) == 350)
        rewind(tmp_path, to=spoiled)
        assert abs(first.merged().solve().intercept) < 1000
        topic.send(RECORDS[350:])
        wait_for(lambda: messages_in(load_merged(tmp_path)) == 400)

    assert load_merged(tmp_path).n_rows == 400
    assert_fit(load_merged(tmp_path).solve(), batch_fit(X, Y))


def test_a_runner_in_the_middle_of_a_batch_neither_undoes_it_nor_removes_its_files(topic, runner_of, tmp_path, spoiled):
    rewound = []

    def rewind_once(*_):
        rewound[:] = rewound or [rewind(tmp_path, to=spoiled)]

    topic.send(RECORDS[300:])
    runner = runner_of(on_predictions=rewind_once, checkpoint_seconds=0)  # without keep=, it removes all that it can
    with running(runner) as wait_for:
        wait_for(lambda: rewound and messages_in(runner.merged()) == 400)

    assert rewound[0][f"{topic.name}/0"] == 50
    assert load_merged(tmp_path).n_rows == 400
    assert_fit(load_merged(tmp_path).solve(), batch_fit(X, Y))


def die_in_a_rewind(directory, moment, at_step):
    """Stops dead before that call to the file system."""
    steps = itertools.count()

    def count_step(event, _):
        if event in ("open", "os.mkdir", "os.rename", "os.remove") and next(steps) == at_step:
            os._exit(9)

    sys.addaudithook(count_step)
    rewind(directory, to=moment)


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_a_crash_at_any_step_takes_all_partitions_back_or_none(tmp_path):
    tenures = [Tenure(tmp_path / "0" / f"t-{number}", DAY) for number in range(2)]
    for tenure in tenures:
        save(tenure, 10)
    moment = now()
    for tenure in tenures:
        save(tenure, 20)
    load_merged(tmp_path / "0")  # so that no child has kernels to load

    outcomes = []
    for step in itertools.count():
        directory = shutil.copytree(tmp_path / "0", tmp_path / f"step{step}")
        child = multiprocessing.get_context("fork").Process(target=die_in_a_rewind, args=(directory, moment, step))
        child.start()
        child.join()
        outcomes.append((load_merged(directory).n_rows, *load_merged(directory).positions.values()))
        assert rewind(directory, to=moment) == load_merged(directory).positions == {"t/0": 10, "t/1": 10}
        if child.exitcode != 9:
            break

    assert child.exitcode == 0 and len(outcomes) > 10
    assert [outcome for outcome, _ in itertools.groupby(outcomes)] == [(40, 20, 20), (20, 10, 10)]


def test_a_runner_goes_on_after_a_rewind_that_failed(topic, runner_of, tmp_path, spoiled, monkeypatch):
    def fill_the_disk(path, content, replace_file=checkpoints.replace_file):
        if path.parent.name.endswith("2"):
            raise OSError("no space left")
        replace_file(path, content)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="no space"):
        patch.setattr(checkpoints, "replace_file", fill_the_disk)
        rewind(tmp_path, to=spoiled)

    topic.send(RECORDS[300:])
    labels = np.concatenate([Y[:100], np.full(200, 65535), Y[300:]])
    assert_fit(consume(runner_of(keep=DAY), 400).solve(), batch_fit(X, labels))


def test_rewinds_at_once_reach_the_earliest_of_their_times(tmp_path):
    tenure, moments = Tenure(tmp_path / "t-0", DAY), []
    for position in (10, 20, 30):
        save(tenure, position)
        moments.append(now())
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda moment: rewind(tmp_path, to=moment), [moments[-1], moments[0]] * 3))
    assert load_merged(tmp_path).n_rows == 10


def test_a_checkpoint_that_is_thinned_away_meanwhile_gives_way_to_an_older_one(tmp_path, monkeypatch):
    tenure, read = Tenure(tmp_path / "t-0", DAY), Path.read_bytes
    save(tenure, 10)
    save(tenure, 20)
    thinned = max(tenure.folder.iterdir())
    monkeypatch.setattr(Path, "read_bytes", lambda path: thinned.unlink(missing_ok=True) or read(path))
    assert rewind(tmp_path, to=now()) == {"t/0": 10}


@pytest.mark.skipif(bool(REAL_BROKERS), reason="a real broker cannot be told to delete")
@pytest.mark.parametrize(("partition", "start", "lost"), [(0, 60, "50 to 59"), (3, 5, "0 to 4")])
def test_a_stretch_that_retention_has_deleted_is_missed_aloud(
    topic, runner_of, tmp_path, spoiled, partition, start, lost
):
    topic.mock.delete_before(topic.name, partition, start)
    rewind(tmp_path, to=spoiled)
    with pytest.raises(CheckpointError, match=f"/{partition} no longer has the offsets {lost}"):
        consume(runner_of(keep=DAY), 300)


def test_kept_checkpoints_are_few_and_reach_any_time_within_keep(tmp_path, monkeypatch):
    class EmptyState:
        def save(self, path):
            path.touch()

    seconds = np.cumsum(np.random.default_rng(0).choice([5, 5, 5, 60, 600], 2000)).tolist()  # over three days
    tenure, start = Tenure(tmp_path / "t-0", DAY), 1_700_000_000
    for second in seconds:
        monkeypatch.setattr(time, "time_ns", lambda second=second: (start + second) * 10**9)
        tenure = Tenure(tenure.folder, DAY) if second % 97 == 0 else tenure
        tenure.save(EmptyState(), second, time.time_ns())

    kept = sorted(int(path.name.split("-")[0]) for path in tenure.folder.iterdir())
    assert len(kept) < 60 and seconds[-1] - kept[1] < 86_400
    for age in range(0, 86_400, 50):
        reached = max(second for second in kept if second <= seconds[-1] - age)
        assert reached >= max(second for second in seconds if second <= seconds[-1] - age * 4 / 3)


def test_a_damaged_checkpoint_is_not_gone_back_to(tmp_path):
    tenure = Tenure(tmp_path / "t-0", DAY)
    save(tenure, 10)
    moment = now()
    save(tenure, 20)
    min(tenure.folder.iterdir()).write_bytes(b"damaged")
    with pytest.raises(CheckpointError, match="damaged"):
        rewind(tmp_path, to=moment)
    assert [path.name for path in tmp_path.iterdir()] == ["t-0"]


def test_a_time_that_was_not_kept_is_refused(topic, runner_of, tmp_path):
    moment = now()
    topic.send(RECORDS)
    consume(runner_of(), 400)

    with pytest.raises(CheckpointError, match=r"reaches back only to 2\S+, not to .*keep="):
        rewind(tmp_path, to=moment)

    assert load_merged(tmp_path).n_rows == 400


def test_checkpoints_of_earlier_releases_go_by_the_times_of_their_files(tmp_path):
    directory = shutil.copytree(FROZEN, tmp_path / "old")
    for path in directory.glob("*/*"):
        os.utime(path, (0, (now() - DAY).timestamp()))
    for _ in range(2):
        assert rewind(directory, to=now() - DAY / 2) == {"orders/0": 12, "orders/1": 12}
    with pytest.raises(CheckpointError, match="reaches back only"):
        rewind(directory, to=now() - 2 * DAY)


def test_bad_arguments_are_refused(tmp_path):
    for moment in ("yesterday", "2999-01-01", 1.7e9, now() + DAY):
        with pytest.raises(InputError, match="expected a past datetime"):
            rewind(tmp_path, to=moment)
    with pytest.raises(NoDataError, match="holds no checkpoint"):
        rewind(tmp_path / "absent", to=now())
    assert not list(tmp_path.iterdir())


def test_the_time_may_be_iso_text(tmp_path):
    save(Tenure(tmp_path / "orders-0", DAY), 10)
    assert rewind(tmp_path, to=now().isoformat()) == {"orders/0": 10}
    with pytest.raises(CheckpointError, match=r"not to 2020-01-01T10:00:00\+00:00"):
        rewind(tmp_path, to="2020-01-01 10:00")


@pytest.mark.parametrize("part", ["seed", "orders-0", "rewind.1/orders-0"])
def test_a_folder_within_the_directory_points_to_the_directory(tmp_path, part):
    checkpoints.plant_seed(tmp_path, StreamingRidge())
    save(Tenure(tmp_path / "orders-0", DAY), 10)
    rewind(tmp_path, to=now())
    with pytest.raises(NoDataError) as refusal:
        load_merged(tmp_path / part)
    assert str(refusal.value).endswith(f"give {tmp_path.resolve()}")
