"""Saving and loading, and the files that are refused."""

import copy
import hashlib
import io
import json
import os
import pickle
import zipfile
from dataclasses import dataclass
from unittest.mock import Mock

import numpy as np
import pytest

import streamridge
from oracles import feed, make_rows
from streamridge import CheckpointError, InputError, KeyedModel, KeyedRidge, PluginError, RidgeModel, StreamingRidge
from streamridge.plugin import Solution
from streamridge_solvers.cg import ConjugateGradient

X, Y = make_rows(30, 2)


def stream(**options):
    return feed(StreamingRidge(**options), X, Y, 30)


def predictions(model):
    return model.predict(X, **{"keys": 0} if isinstance(model, KeyedRidge | KeyedModel) else {}).tobytes()


@pytest.fixture(params=["stream", "keyed", "model", "table"])
def saved(request):
    if request.param in ("keyed", "table"):
        keyed = feed(KeyedRidge(StreamingRidge()), X, Y, 30, keys=np.arange(30) % 2)
        return keyed if request.param == "keyed" else keyed.solve()
    return stream() if request.param == "stream" else stream().solve()


def members(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def sealed(files, compression=zipfile.ZIP_STORED):
    """A checkpoint written from the manual's description alone."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
        archive.comment = bytes(64)
    body = buffer.getvalue()[:-64]
    return body + hashlib.sha256(body).hexdigest().encode()


def with_manifest(data, **changes):
    files = members(data)
    return sealed(files | {"manifest.json": json.dumps(json.loads(files["manifest.json"]) | changes)})


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def test_every_way_of_copying_goes_through_the_one_format(saved, tmp_path):
    data, kind, path = saved.to_bytes(), type(saved), tmp_path / "state"
    saved.save(path)
    assert path.read_bytes() == data and data in pickle.dumps(saved)
    copies = [
        kind.from_bytes(data),
        kind.load(str(path)),
        streamridge.load(path),
        kind.from_bytes(sealed(members(data))),
    ]
    for twin in [*copies, pickle.loads(pickle.dumps(saved)), copy.deepcopy(saved)]:
        assert type(twin) is kind
        assert twin.to_bytes() == data
    assert all(predictions(twin) == predictions(saved) for twin in copies)


def test_it_holds_only_json_and_plain_arrays(saved):
    files = members(saved.to_bytes())
    assert json.loads(files.pop("manifest.json"))["version"] == 3
    assert {np.load(io.BytesIO(file), allow_pickle=False).dtype.str for file in files.values()} <= {"<f8", "<i8"}


def test_a_model_without_rows_keeps_its_options_and_positions():
    ridge = StreamingRidge(
        [1, 2], penalty_factor={"a": 0}, categorical=["c", 3], memory=streamridge.Decay(2.5), folds=4
    )
    ridge.advance("log", 9)
    twin = ridge.from_bytes(ridge.to_bytes())
    assert (twin.options, twin.positions) == (ridge.options, {"log": 9})


@dataclass
class Unregistered:
    name: str = "unregistered"
    calls: int = 0

    def solve(self, problem):
        self.calls += 1
        return Solution(np.linalg.solve(problem.gram + problem.alpha[0] * np.diag(problem.penalty), problem.cross))


def test_saving_does_not_solve_and_a_fitted_model_needs_no_plugin():
    ridge = stream(solver=Unregistered())
    twin = StreamingRidge.from_bytes(ridge.to_bytes())
    assert ridge.options.solver.calls == 0
    with pytest.raises(PluginError, match="unregistered"):
        twin.solve()
    assert predictions(copy.deepcopy(ridge)) == predictions(ridge)
    model = RidgeModel.from_bytes(ridge.solve().to_bytes())
    assert predictions(model) == predictions(ridge)
    assert repr(model.report) == repr(ridge.solve().report)


def test_an_installed_solver_keeps_its_settings():
    solver = ConjugateGradient(tolerance=1e-11)
    assert StreamingRidge.from_bytes(stream(solver=solver).to_bytes()).options.solver == solver


def test_any_truncation_and_any_flipped_byte_is_refused():
    data = stream().to_bytes()
    for at in range(len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
            with pytest.raises(CheckpointError):
                StreamingRidge.from_bytes(damaged)


def test_each_refusal_says_what_is_wrong(saved):
    data, kind = saved.to_bytes(), type(saved)
    for given, message in [
        (data[:-1], "truncated or damaged"),
        (data + b"\n", "checksum"),
        (pickle.dumps(1), "not a streamridge checkpoint"),
        (with_manifest(data, version=4), "format version 4.*upgrade"),
        (sealed(members(data) | {"bomb.npy": bytes(10**6)}, zipfile.ZIP_DEFLATED), "past the limit"),
        ("state.ridge", "For a file, use load"),
    ]:
        with pytest.raises(CheckpointError, match=message):
            kind.from_bytes(given)
    with pytest.raises(CheckpointError, match=f"open it with {kind.__name__}.load"):
        (KeyedRidge if kind is StreamingRidge else StreamingRidge).from_bytes(data)


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(21 << 30)  # a hole, which takes no space
    with pytest.raises(CheckpointError, match="past the limit"):
        streamridge.load(tmp_path / "huge")
    (tmp_path / "huge").unlink()


def test_a_right_checksum_does_not_excuse_wrong_arrays(saved):
    predictions(saved)
    files = members(saved.to_bytes())
    for name in files.keys() - {"manifest.json"}:
        array = np.load(io.BytesIO(files[name]))
        wrongs = [array[..., None], array.astype(object), array.astype(np.float32)]
        for wrong in [*wrongs, array + 99] if name.endswith("slots.npy") else wrongs:
            with pytest.raises(CheckpointError):
                type(saved).from_bytes(sealed(files | {name: npy(wrong)}))


@pytest.mark.parametrize("failure", [OSError("disk full"), KeyboardInterrupt()], ids=repr)
def test_a_failed_save_leaves_the_old_file_and_nothing_else(failure, tmp_path, monkeypatch):
    path = tmp_path / "state"
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", Mock(side_effect=failure))
    with pytest.raises(type(failure)):
        stream().save(path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


def test_saving_syncs_the_file_then_its_folder_and_keeps_permissions(tmp_path, monkeypatch):
    path, synced = tmp_path / "state", []
    path.touch(0o600)
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((os.fstat(file).st_ino, path.stat().st_size > 0)))
    stream().save(path)
    assert synced == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("memory", [None, streamridge.Decay(9), streamridge.Window(9, 2)], ids=str)
@pytest.mark.parametrize("impossible", [-1e30, np.nan, np.inf])
def test_a_right_checksum_does_not_excuse_impossible_values(memory, impossible):
    files = members(stream(memory=memory).to_bytes())
    cells = [("bank0/facts", (0, fact)) for fact in (0, 1, 2, 4, 5)] + [
        ("bank0/squares", (0, 0, 0)),
        ("bank0/noise", (0, 0)),
    ]
    for name, cell in [*cells, ("clock", 0), *[("bank0/facts", (0, 3))] * (memory is not None)]:
        array = np.load(io.BytesIO(files[f"{name}.npy"]))
        array[cell] = impossible
        with pytest.raises(CheckpointError):
            StreamingRidge.from_bytes(sealed(files | {f"{name}.npy": npy(array)}))


def test_a_checkpoint_is_small_and_holds_no_raw_rows():
    (X, y), ridge = make_rows(3000, 10), StreamingRidge()
    for row, (x, target) in enumerate(zip(X, y, strict=True)):
        ridge.update_one(x, target, source="log", offset=row)
    data = ridge.to_bytes()
    assert len(data) < 10_000
    assert not any(value.tobytes() in data for value in [*X[-50:].ravel(), *y[-50:]])


def test_metadata_is_saved_and_merged():
    ours, theirs = stream(), stream()
    ours.metadata.update(job="a", files=[{"size": 3}])
    theirs.metadata.update(job="b", owner="c")
    merged = StreamingRidge.from_bytes(ours.merge(theirs).to_bytes())
    assert merged.metadata == {"job": "a", "files": [{"size": 3}], "owner": "c"}
    merged.metadata["handle"] = object()
    with pytest.raises(InputError, match="metadata cannot be saved"):
        merged.to_bytes()
