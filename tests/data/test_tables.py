import gzip
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from metalearn import InputError
from metalearn.data import load_dataset
from metalearn.data.dataset import Coded
from metalearn.data.readers import table_formats
from metalearn.data.readers.loading import list_dataset
from metalearn.data.readers.options import Reading
from metalearn.encoders import VectorEncoder

LABELS = ["007", "7", "NA", "cats, big"] * 2
X = np.random.RandomState(0).normal(size=(8, 2)).astype(np.float32)
ROWS = [f'"{label}",{a},{b}' for label, (a, b) in zip(LABELS, X, strict=True)]
CLEAN = "\n".join(["label,e0,e1", *ROWS, ""])


def load(folder, text, name="t.csv", **reading):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read(folder / name, **reading)


def read(path, **reading):
    """Only a migration sets `legacy`, so `load_dataset` doesn't take it."""
    if "legacy" in reading:
        return list_dataset(path, Reading.of(reading))
    return load_dataset(path, **reading)


def assert_right(dataset):
    assert [dataset.class_names[label] for label in dataset.labels] == LABELS
    np.testing.assert_array_equal(dataset.inputs, X)


def png(shade):
    Image.new("L", (4, 4), shade).save(buffer := io.BytesIO(), format="PNG")
    return buffer.getvalue()


def with_column(header, cell):
    return "\n".join([f"{header},label,e0,e1", *(f"{cell(i)},{x}" for i, x in enumerate(ROWS))])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", CLEAN),
        ("T [1].CSV", "\ufeff" + CLEAN.replace("\n", "\r\n").replace("label", " Class ")),
        ("t.tsv", CLEAN.replace(",", "\t").replace("cats\t", "cats,")),
        ("it's.csv", CLEAN.replace(",", ";").replace("cats;", "cats,")),
        ("t.csv", CLEAN.replace("\n", ",\n") + ",,,\n\n  \n"),
        ("t.csv", CLEAN.replace('"7"', '" 7\u00a0"', 1)),
        ("t.csv", with_column("", str)),
        ("t.csv", with_column("Unnamed: 0", str)),
        ("t.csv", with_column(",level_0,index", lambda row: f"{row},{row},{row}")),
        ("t.csv", with_column("id", str)),
        ("t.csv", with_column("remark", lambda row: "fine")),
        ("t.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)),
    ],
    ids=range(12),
)
def test_a_table_as_it_is_saved(tmp_path, name, text):
    assert_right(load(tmp_path, text, name))


@pytest.mark.parametrize(
    "columns",
    [
        {"embedding": X.tolist()},
        {"embedding": pa.FixedSizeListArray.from_arrays(X.ravel(), 2), "score": X[:, 0]},
        {"e0": X[:, 0], "e1": X[:, 1], "__index_level_0__": range(8)},
    ],
)
@pytest.mark.parametrize("rows_at_once", [3, 8192])
def test_parquet(tmp_path, monkeypatch, columns, rows_at_once):
    monkeypatch.setattr(table_formats, "_ROWS_AT_ONCE", rows_at_once)
    pq.write_table(pa.table({"label": LABELS} | columns), tmp_path / "t.parquet")
    assert_right(load_dataset(tmp_path / "t.parquet"))


@pytest.mark.parametrize("cell", [png, lambda shade: {"bytes": png(shade), "path": None}])
def test_shards_of_image_bytes(tmp_path, cell):
    (tmp_path / "data").mkdir()
    shards = {"train-00000-of-00002": [0, 1], "train-00001-of-00002": [1], "test-00000": [2, 2]}
    for name, labels in shards.items():
        table = pa.table({"image": list(map(cell, labels)), "label": labels})
        pq.write_table(table, tmp_path / f"data/{name}.parquet")
    dataset = load_dataset(tmp_path)
    assert dataset.inputs[:, 0, 0, 0].tolist() == dataset.labels.tolist() == [0, 1, 1, 2, 2]
    assert dataset.split == (("0", "1"), (), ("2",))


@pytest.mark.parametrize("spelling", ["{}.png", "{}", "pics/{}.png", "pics\\{}.png", "./pics/{}"])
def test_a_list_of_images(tmp_path, spelling):
    (tmp_path / "pics").mkdir()
    for shade in range(3):
        (tmp_path / f"pics/é{shade}.png").write_bytes(png(shade))
    rows = (f"{spelling.format(f'é{x}')},{x},640" for x in (2, 0, 1, 0))
    text = "\n".join(["img,kind,width", *rows])
    dataset = load(tmp_path, text, label_column="Kind")
    assert dataset.inputs[:, 0, 0, 0].tolist() == dataset.labels.tolist() == [2, 0, 1, 0]
    (tmp_path / "pics/é1.png").unlink()
    with pytest.raises(InputError, match=r"1 of the 4 images .* aren't in or below its folder"):
        load(tmp_path, text, label_column="kind")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "7,1\n", "row 9 below the header ends before 'e1'"),
        (CLEAN + "7,1,1\n" * 300 + "7,1,1,1\n", "row 309 below the header has more cells"),
        (CLEAN + "7,1,11_1\n", "'11_1' under 'e1'"),
        (CLEAN + '7,1,"1\n', "stray quote"),
        (CLEAN + "7,1,1e99\n", "'1e99' under 'e1'"),
        (CLEAN + "7,1,oops\n", "'oops' under 'e1'"),
        (CLEAN + ",1,1\n", "1 row with no label, such as row 9"),
        ("label,complaint,n\na,it came too late,4\nb,I was charged twice,1\n", "--text-column"),
        ("label,file,width\na,1.png,640\nb,2.png,480\n", "aren't in or below its folder"),
        ('label,x\na,"[0.1 ... 0.2]"\n', "save lists"),
        ("\n".join(ROWS), "Add a header"),
        (with_column("class", str), "--label-column"),
        (with_column("label", str), "--label-column"),
        ("label,e0\n", "no rows"),
        ("label,remark\na,fine\n", "no column of numbers"),
        ("label,e0\na,1\n".encode("utf-16-le"), "known encoding"),
        ("", "t.csv"),
    ],
    ids=range(17),
)
def test_a_table_that_is_wrong_or_ambiguous_names_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


@pytest.mark.parametrize("last", [[1.0], [1.0, None], None, [np.inf, -np.inf], [1e39, 0.0]])
def test_a_vector_that_is_not_whole_is_named(tmp_path, last):
    pq.write_table(pa.table({"x": [[1.0, 2.0], last], "label": [0, 1]}), tmp_path / "t.parquet")
    with pytest.raises(InputError, match="row 2 needs 2 finite numbers"):
        load_dataset(tmp_path / "t.parquet")


def test_tasks_targets_parts_and_truth_values(tmp_path, caplog):
    text = "Site,split,ok,age,y\na,train,TRUE,3,1.5\nb,train,false,4,2\nc,dev,true,5,1e3\n"
    dataset = load(tmp_path, text, task_column="site", target_column="Y", ignore_columns="age")
    assert (dataset.inputs.tolist(), dataset.targets.tolist()) == ([[1], [0], [1]], [1.5, 2, 1000])
    assert dataset.split == (("a", "b"), ("c",), ())
    assert "with 'Y' from 1.5 to 1000, in 3 tasks of 1" in caplog.text
    assert "Left out: the columns 'age'." in caplog.text
    for flag in ("task_column", "label_column", "ignore_columns"):
        with pytest.raises(InputError, match=f"--{flag.replace('_', '-')} .*'nope'"):
            load(tmp_path, text, **{flag: "nope"})


def test_new_rows_are_matched_by_their_headers(tmp_path):
    encoder = VectorEncoder.like(X, features=("e0", "e1"))
    (tmp_path / "new.csv").write_text("E1,id,other,e0\n1,first,9,2\n3,second,9,4\n")
    rows = encoder.read(tmp_path / "new.csv", Reading(needs_labels=False))
    assert (rows.inputs.tolist(), rows.row_names) == ([[2, 1], [4, 3]], ["first", "second"])
    with pytest.raises(InputError, match="lacks the columns 'e2'"):
        VectorEncoder.like(X, features=("e0", "e2")).read(
            tmp_path / "new.csv", Reading(needs_labels=False)
        )


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_a_table_past_the_memory_limit_is_refused_unread(tmp_path, monkeypatch, name):
    (tmp_path / "t.csv").write_text("label,e0,e1\n" + "a,1,2\n" * 50_000)
    pq.write_table(
        pa.table({"x": [[1, 2]] * 50_000, "label": [0] * 50_000}), tmp_path / "t.parquet"
    )
    monkeypatch.setattr("metalearn.data.memory.machine_memory", lambda: 3 * 10**5)
    monkeypatch.delattr(table_formats, "Grid")
    monkeypatch.delattr(table_formats, "grid_of")
    with pytest.raises(InputError, match="a third of this machine's memory"):
        load_dataset(tmp_path / name)


@given(st.lists(st.sampled_from(["a", " a", "é", "e\u0301", "07", "7", "", None]), min_size=1))
def test_coding_a_column_keeps_each_rows_name(cells):
    codes, names = Coded.of(cells)
    wanted = [(cell or "").strip().replace("e\u0301", "é") for cell in cells]
    assert [names[code] if code >= 0 else "" for code in codes] == wanted
    assert list(names) == sorted(set(wanted) - {""})


def test_what_may_be_a_mistake_is_pointed_out(tmp_path, caplog):
    load(tmp_path, "label,code,userId,size\n1,5,1,7\n1.0,6,2,7\n,,,\n1,5,3,8\n1.0,6,4,9\n")
    assert "2 features ('code', 'size')" in caplog.text
    assert "include 'code', which may" in caplog.text
    assert "'1' and '1.0' are taken as different" in caplog.text
    assert "Left out: the ids 'userId'; 1 blank row." in caplog.text


@pytest.mark.parametrize(
    ("labels", "message"), [([1.0, np.nan], "no label"), ([[0, 1], [1]], "one label")]
)
def test_parquet_labels_that_are_no_class_are_refused(tmp_path, labels, message):
    pq.write_table(pa.table({"size": [1, 2], "label": labels}), tmp_path / "t.parquet")
    with pytest.raises(InputError, match=message):
        load_dataset(tmp_path / "t.parquet")


def test_a_regressions_test_part_may_lack_its_targets(tmp_path):
    text = "site,split,size,y\nc,test,3,\na,train,1,5\nb,train,2,6\n"
    assert load(tmp_path, text, task_column="site", target_column="y").targets.tolist() == [5, 6]
    with pytest.raises(InputError, match="1 row with no target"):
        load(tmp_path, text + "b,train,2,n/a\n", task_column="site", target_column="y")


def test_a_models_own_columns_win_over_a_column_of_vectors(tmp_path):
    pq.write_table(pa.table({"tags": [[8, 9]], "e1": [2], "e0": [1]}), tmp_path / "t.parquet")
    rows = VectorEncoder.like(X, features=("e0", "e1")).read(
        tmp_path / "t.parquet", Reading(needs_labels=False)
    )
    assert rows.inputs.tolist() == [[1, 2]]
