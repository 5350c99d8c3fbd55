"""A table gives the same fit from whatever holds it, and a damaged holder is refused."""

import bz2
import gzip
import io
import lzma
import zipfile
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from oracles import batch_fit
from streamridge import load
from streamridge.cli.reading import parquet

pytestmark = pytest.mark.usefixtures("small_blocks")


def zipped(content, **others):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        for name, member in {"export/table": content, "__MACOSX/._table": b"\0", **others}.items():
            file.writestr(name, member)
    return archive.getvalue()


def workbook(**sheets):
    content = io.BytesIO()
    with pd.ExcelWriter(content, engine="openpyxl") as writer:
        for name, table in sheets.items():
            table.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=1)
    return content.getvalue()


PACKINGS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda content: pa.compress(content, "zstd", asbytes=True),
    "zip": zipped,
}
FORMATS = {
    "csv": lambda table: table.to_csv(index=False).encode(),
    "utf-16": lambda table: table.to_csv(index=False, sep="\t").encode("utf-16"),
    "json lines": lambda table: table.to_json(orient="records", lines=True).encode(),
    "json array": lambda table: table.to_json(orient="records").encode("utf-16"),
    "parquet": pd.DataFrame.to_parquet,
    "xlsx": lambda table: workbook(Notes=pd.DataFrame({"About": ["Sales", "by region"]}), Data=table),
}


@pytest.mark.parametrize("source", ["it's [a] *.gz", "-"])
@pytest.mark.parametrize(
    ("kind", "pack"),
    [(kind, pack) for kind in FORMATS for pack in (bytes, gzip.compress)]
    + [("csv", pack) for pack in PACKINGS.values()]
    + [("parquet", zipped)],
)
def test_each_format_packed_or_not_from_a_file_or_a_pipe(cli, sales, assert_batch_fit, kind, pack, source):
    content = pack(FORMATS[kind](sales))
    Path("it's [a] *.gz").write_bytes(content)
    result = cli.json("fit --target y --categorical region", source, stdin=content)
    assert_batch_fit(result, pd.get_dummies(sales.drop(columns="y"), prefix_sep="="), sales.y)


@pytest.mark.parametrize("pack", PACKINGS.values(), ids=PACKINGS)
def test_a_packed_file_that_was_cut_short_is_refused(cli, sales, pack):
    Path("a").write_bytes(pack(Path("sales.csv").read_bytes())[:-30])
    assert "a is a damaged or incomplete" in cli.error("fit a --target y")


def test_one_of_several_tables_must_be_chosen(cli, sales):
    Path("a.xlsx").write_bytes(workbook(May=sales[:20], June=sales[20:50]))
    Path("a.zip").write_bytes(zipped(b"x,y\n1,2\n", June=FORMATS["csv"](sales[20:50])))
    for name in ("a.xlsx", "a.zip"):
        assert all(part in cli.error(f"fit {name} --target y") for part in ("'June'", "--sheet"))
        assert "'June'" in cli.error(f"fit {name} --target y --sheet July")
        assert cli.json(f"fit {name} --target y --sheet June")["n_rows"] == 30


def test_a_number_in_a_sheet_is_never_taken_for_thousands_and_rows_keep_their_numbers(cli):
    table = pd.DataFrame({"x": [1.234, 2.468, 4.936, 1], "z": ["1,5", "1,5", "1,5", "oops"], "y": [1, 2, 4, 0]})
    Path("a.xlsx").write_bytes(workbook(Data=table))
    assert cli.slope("fit a.xlsx") == pytest.approx(1 / 1.234)
    assert "a.xlsx row 7, 'oops'" in cli.error("fit a.xlsx --target y --strict")


@pytest.mark.parametrize("by_glob", [False, True])
def test_a_partitioned_folder_keeps_its_columns(cli, sales, assert_batch_fit, by_glob):
    table = sales.assign(store=sales["count"] // 1000, region=sales.region.replace("north", "far north/east"))
    table.to_parquet("sales", partition_cols=["store", "region"], index=False)
    Path("sales/_SUCCESS").touch()
    result = cli.json("fit --target y --categorical region", *Path().glob("sales/*/*/*") if by_glob else ["sales"])
    assert_batch_fit(result, pd.get_dummies(table.drop(columns="y"), prefix_sep="="), table.y)


def test_parquet_as_spark_writes_it(cli):
    ends = [datetime(9999, 12, 31), datetime(2024, 5, 1, 10), datetime(1, 1, 1)]
    for day, folder in enumerate(["t/_day=0", "t/_day=1", "t/_temporary/_day=2"]):
        Path(folder).mkdir(parents=True)
        table = pa.table({"until": ends, "y": [3 * day] * 3})
        pq.write_table(table, f"{folder}/part-0.parquet", use_deprecated_int96_timestamps=True)
    result = cli.json("fit t --target y --categorical until --alpha 0")
    assert result["features"] == ["_day", "until=0001-01-01", "until=2024-05-01 10:00:00", "until=9999-12-31"]
    assert (result["n_rows"], result["targets"]["y"]["coef"]["_day"]) == (6, pytest.approx(3))


VECTOR_TYPES = [pa.list_(pa.float32(), 3), pa.list_(pa.int8(), 3), pa.list_(pa.float64()), pa.large_list(pa.float32())]


@pytest.fixture
def embedded(sales):
    parts = np.random.default_rng(0).integers(-9, 9, (600, 3))
    return pd.DataFrame(parts, columns=["e[0]", "e[1]", "e[2]"]).assign(load=sales.load, y=sales.y + parts[:, 1])


def write_vectors(path, table, kind, other_vectors=None):
    vectors = dict(enumerate(table.filter(like="e[").to_numpy().tolist())) | (other_vectors or {})
    pq.write_table(pa.table({"e": pa.array(vectors.values(), kind), "load": table.load, "y": table.y}), path)


@pytest.mark.parametrize("kind", VECTOR_TYPES, ids=str)
def test_a_column_of_vectors_is_that_many_features(cli, embedded, assert_batch_fit, kind):
    write_vectors("a", embedded[:300], kind)
    assert_batch_fit(cli.json("fit a --target y --out state"), embedded.iloc[:300, :4], embedded.y[:300])
    write_vectors("a", embedded, kind)
    assert_batch_fit(cli.json("fit a --resume --out state"), embedded.iloc[:, :4], embedded.y)
    assert_batch_fit(cli.json("fit a --target y --features E"), embedded.iloc[:, :3], embedded.y)
    result = cli.json("fit a --target y --exclude e")
    assert (result["features"], result["left_out"]["columns"]) == (["load"], {})
    predicted = pd.read_csv(io.StringIO(cli("predict state a").out)).predicted_y
    assert predicted.to_numpy() == pytest.approx(load("state").predict(embedded.iloc[:, :4]))
    assert "only 1 of the 3 parts of 'e'" in cli("fit a --target y --features e[1]").err


def test_a_vector_that_is_missing_or_of_another_length_is_left_out(cli, embedded, assert_batch_fit):
    faulty = {3: None, 4: [], 5: [1, None, 3], 400: [1, 2], 500: [1, 2, 3, 4]}
    write_vectors("a", embedded, pa.list_(pa.float32()), faulty)
    result, whole = cli.json("fit a --target y"), embedded.drop(list(faulty))
    assert_batch_fit(result, whole.iloc[:, :4], whole.y)
    assert result["left_out"]["rows"] == 5


@pytest.mark.parametrize("kind", ["float32", "float64"])
def test_single_precision_sums_only_float32_so(cli, monkeypatch, kind):
    monkeypatch.setattr(parquet, "BLOCK_CELLS", 1 << 18)  # a short block is summed in double precision
    random = np.random.default_rng(0)
    X = random.normal(size=(4000, 40)).astype(kind)
    y = X @ random.normal(size=40) + random.normal(size=4000)
    pq.write_table(pa.table({"e": pa.FixedSizeListArray.from_arrays(X.ravel(), 40), "y": y}), "a")
    result = cli.json("fit a --target y --precision single")
    error = np.abs(list(result["targets"]["y"]["coef"].values()) - batch_fit(X, y)[0]).max()
    assert error < 1e-4
    assert (error > 1e-10) == (result["digits"] < 10) == (kind == "float32")


def test_lists_of_many_lengths_cost_no_rows(cli, embedded):
    write_vectors("a", embedded, pa.list_(pa.float32()), {7: [1]})
    result = cli.json("fit a --target y")
    assert (result["n_rows"], list(result["left_out"]["columns"])) == (600, ["e"])


def test_folders_that_are_no_table(cli):
    Path("empty").mkdir()
    Path("delta/_delta_log").mkdir(parents=True)
    assert "no files" in cli.error("fit empty --target y")
    assert "Delta table" in cli.error("fit delta --target y")


def test_a_flipped_bit_in_parquet_with_checksums_is_refused(cli, sales):
    content = bytearray(sales.to_parquet(compression=None, write_page_checksum=True))
    content[content.index(np.float64(sales.price[300]).tobytes()) + 6] ^= 1
    Path("a.parquet").write_bytes(content)
    assert "damaged" in cli.error("fit a.parquet --target y")
