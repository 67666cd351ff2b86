"""One table, however it was saved, gives the same examples."""

import csv
import io
import json
import logging

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from metalearn import InputError
from metalearn.data import load_dataset
from metalearn.data.readers.loading import list_inputs
from metalearn.data.readers.options import Reading
from tests.data.test_tables import load

NAMES = ["ash", "érable", "a, b", 'say "x"', "semi;colon", "two\nlines", "007", "NA"]
DIALECTS = st.fixed_dictionaries(
    {
        "separator": st.sampled_from(",;\t|"),
        "mark": st.sampled_from(".,"),
        "groups": st.booleans(),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "ends": st.lists(st.sampled_from(["\n", "\r\n", "\r"]), min_size=1, max_size=2),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        "above": st.sampled_from(["", "\n", "Trees, by site\n\n", "# made by R\n", "sep={}\n"]),
        "below": st.sampled_from(["", "\n\n", "Total{}1\n"]),
        "gap": st.sampled_from(["", "NA", "#N/A", "NaN"]),
        "ending": st.sampled_from([".csv", ".tsv", ".txt"]),
    }
)


@settings(max_examples=300)
@given(DIALECTS, st.integers(0, 10**6))
def test_a_random_table_in_a_random_dialect_is_read_back(tmp_path_factory, dialect, seed):
    random = np.random.default_rng(seed)
    count, width = random.integers(6, 30), random.integers(1, 5)
    numbers = (random.normal(size=(count, width)) * 10.0 ** random.integers(0, 5, width)).round(2)
    numbers[random.integers(count), 0] = np.nan
    labels, bark = random.choice(NAMES, count), np.resize(["grey", "réd"], count)
    marks = str.maketrans(".,", ",." if dialect["mark"] == "," else ".,")

    def written(x):
        text = f"{x:{',' * dialect['groups']}.2f}".translate(marks)
        return dialect["gap"] if np.isnan(x) else text

    headers = [f"größe {x}" for x in range(width)]
    rows = [[*map(written, x), y, z] for x, y, z in zip(numbers, bark, labels, strict=True)]
    text = io.StringIO(newline="")
    text.write(dialect["above"].format(dialect["separator"]))
    for place, row in enumerate([[*headers, "bark", "label"], *rows]):
        options = {"delimiter": dialect["separator"], "quoting": dialect["quoting"]}
        csv.writer(line := io.StringIO(newline=""), **options).writerow(row)
        text.write(line.getvalue()[:-2] + dialect["ends"][place % len(dialect["ends"])])
    text.write(dialect["below"].format(dialect["separator"]))
    content = text.getvalue().encode(dialect["encoding"])
    found = load(tmp_path_factory.getbasetemp(), content, f"random{dialect['ending']}")
    assert found.features == (*headers, "bark=grey", "bark=réd")
    expected = np.column_stack([numbers, bark == "grey", bark == "réd"])
    np.testing.assert_array_equal(found.inputs, expected.astype(np.float32))
    assert np.array(found.class_names)[found.labels].tolist() == labels.tolist()


@pytest.mark.parametrize("kind", ["xlsx", "jsonl", "parquet", "frame"])
def test_typed_files_agree_with_csv(kind, tmp_path):
    frame = pd.DataFrame({"size": [1.5, None, 3, 4], "bark": [*"abab"], "label": [1, 2, 1, 2]})
    frame["seen"], path = pd.to_datetime(["2024-03-01"] * 4), tmp_path / f"t.{kind}"
    expected = load(tmp_path, frame.to_csv(index=False))
    if kind == "xlsx":
        (book := openpyxl.Workbook()).active.append(["About this file"])
        sheet = book.create_sheet("data")
        for row in [["A title"], [*frame], *frame.astype(object).where(frame.notna(), None).values]:
            sheet.append(list(row))
        book.save(path)
    elif kind == "jsonl":
        frame.to_json(path, orient="records", lines=True, date_format="iso")
    elif kind == "parquet":
        frame.astype({"bark": "category"}).to_parquet(path)
    found = load_dataset(frame if kind == "frame" else path)
    assert found.features == expected.features == ("size", "bark=a", "bark=b")
    assert found.digest == expected.digest


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["5%", "-1.5 %"], [0.05, -0.015]),
        (["$1,200.50", "(€7)"], [1200.5, -7]),
        (["1 234,5", "−2,25"], [1234.5, -2.25]),
        (["1'000.5", "3.5-"], [1000.5, -3.5]),
        (["1.234.567", "1.000"], [1234567, 1000]),
        (["TRUE", "false"], [1, 0]),
    ],
)
def test_numbers_as_people_write_them(cells, values, tmp_path):
    found = load(tmp_path, "x\tlabel\n" + "".join(f"{cell}\ta\n" for cell in cells))
    np.testing.assert_allclose(found.inputs[:, 0], values)


@pytest.mark.parametrize(
    ("text", "types", "value", "is_noted"),
    [
        ("x,label\n1.010,a", "", 1.01, False),
        ("x;label\n1.010;a", "", 1.01, True),
        ("x;y;label\n1.010;2,5;a", "", 1010, True),
        ("x;y;label\n1.010;2.5;a", "", 1.01, False),
        ('x,label\n"1,010",a', "", 1010, True),
        ("x;label\n1.010;a", "x=decimal-comma", 1010, False),
        ('x,label\n"1,010",a', "x=decimal-comma", 1.01, False),
    ],
)
def test_a_number_that_reads_two_ways_is_pointed_out(
    text, types, value, is_noted, tmp_path, caplog
):
    assert load(tmp_path, text, column_types=types).inputs[0, 0] == np.float32(value)
    assert ("can be read in two ways" in caplog.text) == is_noted


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.tsv", 'a\tb\tnote\n1\t2\t"tall\n3\t4\t\n5\t6\tabout 6"\n'),
        ("t.csv", 'a,b,note\n1,2,"tall" it is\n3,4,\n5,6,\n'),
        ("t.csv", "1,2\n3,4\n5,6\n"),
        ("t.txt", "1.0e+00 2.0e+00\n3.0e+00 4.0e+00\n5.0e+00 6.0e+00\n"),
        ("t.csv", "0,1\n1.000001,2\n3,4\n5,6\n"),
        ("t.csv", "# a,b\n1,2\n\n3,4\n  \n5,6\n"),
        ("t.tsv", "a\tb\n1\t1\t2\n2\t3\t4\n3\t5\t6\n"),
    ],
)
def test_no_row_is_lost_and_none_is_made_up(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    found = list_inputs(tmp_path / name, Reading())
    np.testing.assert_allclose(found.inputs, [[1, 2], [3, 4], [5, 6]], atol=1e-5)


@pytest.mark.parametrize("other", ["# half way", "cm,kg,", "a,b,label"])
def test_a_line_that_is_no_example_is_left_out_of_a_fit_but_keeps_its_place_among_inputs(
    other, tmp_path
):
    found = load(tmp_path, f"a,b,label\n{other}\n1,2,x\n3,4,x\n5,6,y\n")
    assert (found.inputs.tolist(), len(found.left_out)) == ([[1, 2], [3, 4], [5, 6]], 1)
    rows = list_inputs(tmp_path / "t.csv", Reading(features=found.features, schema=found.schema))
    assert (rows.inputs[1:].tolist(), rows.known.tolist()) == (found.inputs.tolist(), [0, 1, 1, 1])


@pytest.mark.parametrize("header", ["", "text\n", "complaint\n"])
@pytest.mark.parametrize("name", ["t.csv", "t.txt"])
def test_one_text_a_line(header, name, tmp_path):
    texts = ["well, my card is lost", "no loan; no card", "rain, rain, go away"]
    (tmp_path / name).write_text(header + "\n".join(texts))
    reading = Reading(needs_texts=True, schema={"complaint": "text"})
    assert list_inputs(tmp_path / name, reading).inputs.tolist() == texts


TEXTS = st.sampled_from(
    [
        *("Parcel is late", "Hi, where is it", "#52 charged twice", "Total", "Question", "help"),
        *('"Soon", you said', "a;b|c", "2024", "NA", "Résumé perdu", "= no refund", "```", ""),
    ]
)


@settings(max_examples=200)
@given(
    DIALECTS,
    st.permutations(["description", "id", "desk", "label", "notes"]),
    st.integers(0, 4),
    st.lists(
        st.tuples(TEXTS | st.just("two\nlines"), st.sets(st.integers(0, 4))), min_size=1, max_size=9
    ),
)
def test_an_inbox_in_a_random_dialect_gives_each_row_in_order(
    tmp_path_factory, dialect, headers, width, rows
):
    headers = [x for n, x in enumerate(headers) if n < width or x == "description"]
    others = {"id": "7", "desk": "north wing", "label": "late", "notes": "call them back soon"}
    text = io.StringIO(newline="")
    is_list = dialect["ending"] == ".txt"  # Its first line must name the column.
    text.write("" if is_list else dialect["above"].format(dialect["separator"]))
    options = {"delimiter": dialect["separator"], "quoting": dialect["quoting"]}
    lines = [
        [own if x == "description" else others[x] * (n in filled) for n, x in enumerate(headers)]
        for own, filled in rows
    ]
    for line in (headers, *lines):
        csv.writer(cells := io.StringIO(newline=""), **options).writerow(line)
        text.write(cells.getvalue()[:-2] + dialect["ends"][0])
    path = tmp_path_factory.getbasetemp() / f"inbox{dialect['ending']}"
    path.write_bytes(text.getvalue().encode(dialect["encoding"]))
    reading = Reading(needs_texts=True, schema={"description": "text", "label": "label"})
    assert list_inputs(path, reading).inputs.tolist() == [own for own, _ in rows]


@settings(max_examples=100)
@given(st.lists(TEXTS.filter(bool), min_size=1), st.sampled_from(["\n", "\r\n", "\n\n"]))
def test_each_line_of_a_text_file_is_one_text(tmp_path_factory, texts, end):
    (path := tmp_path_factory.getbasetemp() / "lines.txt").write_bytes(end.join(texts).encode())
    reading = Reading(needs_texts=True, schema={"description": "text"})
    assert list_inputs(path, reading).inputs.tolist() == texts


@pytest.mark.parametrize("headers", [("level_1", "index"), ("T", "t"), ("category_1", "column1")])
def test_features_keep_their_own_headers(headers, tmp_path):
    assert load(tmp_path, ",".join(headers) + ",label\n1.5,2.5,a\n").features == headers
    (tmp_path / "new.csv").write_text(",".join(headers[::-1]) + "\n2,1\n")
    for wanted in {headers, ("T", "t_1") if "T" in headers else headers}:
        assert list_inputs(tmp_path / "new.csv", Reading(features=wanted)).inputs.tolist() == [
            [1, 2]
        ]


@pytest.mark.parametrize("written", [str, lambda x: str(np.array(x)), json.dumps])
def test_vectors_that_were_written_as_text(written, tmp_path):
    vectors = np.random.default_rng(0).integers(-99, 99, (3, 40)) / 8
    frame = pd.DataFrame({"e": map(written, vectors.tolist()), "n": [3, 9, 4], "label": [*"aab"]})
    np.testing.assert_array_equal(load(tmp_path, frame.to_csv(index=False)).inputs, vectors)


def test_the_line_says_what_each_column_was_taken_for_and_a_flag_overrides_it(tmp_path, caplog):
    rows = (f"{x % 2},{'ab'[x % 2]},2024-01-0{x + 1},k{x},{x / 2},{'pq'[x // 3]}" for x in range(6))
    text = "\n".join(["zip,bark,seen,key,size,label", *rows])
    assert load(tmp_path, text).features == ("zip", "bark=a", "bark=b", "size")
    assert "takes 'bark' for categories" in caplog.text
    assert "the dates 'seen'; the ids 'key'" in caplog.text
    found = load(tmp_path, text, column_types="zip=category, bark=id")
    assert found.features == ("zip=0", "zip=1", "size")
    assert load(tmp_path, text, legacy="numbers").features == ("zip", "size")
    for types, message in {"zip=code": "The types are", "nope=id": "names 'nope'"}.items():
        with pytest.raises(InputError, match=message):
            load(tmp_path, text, column_types=types)


def test_hugging_faces_class_names_and_image_lists(tmp_path):
    about = {"info": {"features": {"label": {"names": ["cedar", "ash"], "_type": "ClassLabel"}}}}
    table = pa.table(
        {"x": [1.5, 2.5], "label": [0, 1]}, metadata={"huggingface": json.dumps(about)}
    )
    pq.write_table(table, tmp_path / "t.parquet")
    found = load_dataset(tmp_path / "t.parquet")
    assert [found.class_names[x] for x in found.labels] == ["cedar", "ash"]
    lines = [{"file_name": f"batch_{x}/1.png", "label": name} for x, name in enumerate("yz")]
    write_classes(folder := tmp_path / "images", "batch_0", "batch_1")
    (folder / "metadata.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert load_dataset(folder).class_names == ("y", "z")


def write_classes(folder, *names):
    for name in names:
        (folder / name).mkdir(parents=True)
        Image.new("L", (4, 4)).save(folder / name / "1.png")
    return folder


@pytest.mark.parametrize(
    "names",
    [
        ("test_tube", "train_station"),
        ("base", "bus", "train"),
        ("bus/school", "train/steam"),
        ("novel", "poem"),
    ],
)
def test_folders_that_the_first_release_read_as_classes(names, tmp_path):
    write_classes(tmp_path, *names)
    (tmp_path / "metadata.csv").write_text("photographer,licence\nme,CC0\n")
    assert load_dataset(tmp_path).class_names == tuple(x.split("/")[0] for x in names)


@pytest.mark.parametrize(
    ("labels", "note"),
    [
        (["-1", "0", "1", "2"], "'-1' is taken as a class"),
        (["1", "2", "NA"], "'NA' is taken as a class"),
        (["ash", "birch", "test"], "'test' is taken as a class"),
        (["A", "a", "b"], "'A' and 'a' are taken as different"),
        (["-1", "1"], ""),
        (["bus", "tram", "train"], ""),
        (["EU", "NA", "SA"], ""),
    ],
)
def test_a_class_that_may_be_none_is_pointed_out(labels, note, tmp_path, caplog):
    np.savez(tmp_path / "d.npz", x=np.eye(len(labels)), y=labels)
    load_dataset(tmp_path / "d.npz")
    assert [note in x.message for x in caplog.records if x.levelno > logging.INFO] == [True] * bool(
        note
    )


@pytest.mark.parametrize("shape", [(1, 8), (8, 1)])
def test_a_spare_axis_leaves_vectors(shape, tmp_path):
    np.savez(tmp_path / "d.npz", x=np.ones((2, *shape)), y=[0, 1])
    assert load_dataset(tmp_path / "d.npz").inputs.shape == (2, 8)
