"""Tables as people have them are read as they are meant, and an older run's as they were."""

import gzip
import json
import logging
import uuid

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from metalearn import InputError
from metalearn.data import dataset_from_arrays, load_dataset
from metalearn.data.readers.options import Reading
from metalearn.migrations import runs as migrations
from tests.data.test_tables import load, read

TEXTS = [f"my parcel {n} is late" for n in range(6)]
LABELS = ["late", "lost", "question"] * 2
PAIRS = list(zip(TEXTS, LABELS, strict=True))
NUMBERS = np.random.default_rng(0).normal(size=600).round(3)


def labels_of(dataset):
    return [dataset.class_names[x] for x in dataset.labels]


@pytest.mark.parametrize(
    ("name", "lines", "label"),
    [
        ("t.tsv", [f"{y}\t{x}" for x, y in PAIRS], "column0"),
        (
            "t.csv",
            ["v1,v2,,", *(f"{y},{x},{'and so on too' * ('3' in x)}," for x, y in PAIRS)],
            "v1",
        ),
        ("t.jsonl", [json.dumps({"text": x, "label": [y]}) for x, y in PAIRS], ""),
        ("t.data", ["text,label", *map(",".join, PAIRS)], ""),
        ("t", ["Ticket,complaint,label", *(f"T-{x[10]},{x},{y}" for x, y in PAIRS)], ""),
    ],
    ids=["no header", "spilled", "listed", "any ending", "codes under a usual header"],
)
def test_exports_of_texts(name, lines, label, tmp_path):
    found = load(tmp_path, "\n".join(lines), name, label_column=label)
    assert (found.inputs.tolist(), labels_of(found)) == (TEXTS, LABELS)


def test_fasttexts_form_is_named(tmp_path):
    with pytest.raises(InputError, match="fastText"):
        load(tmp_path, "\n".join(f"__label__{y} {x}" for x, y in PAIRS), "t.txt")


def test_a_last_review_that_says_average_is_no_total(tmp_path):
    text = "\n".join(["text,label", *map(",".join, PAIRS), "Average,late"])
    assert load(tmp_path, text).inputs.tolist() == [*TEXTS, "Average"]


def test_a_subject_is_read_with_its_body(tmp_path):
    text = pd.DataFrame({"body": TEXTS, "subject": TEXTS[::-1], "label": LABELS}).to_csv()
    both = [f"{x} {y}" for x, y in zip(TEXTS[::-1], TEXTS, strict=True)]
    assert load(tmp_path, text).inputs.tolist() == both
    assert load(tmp_path, text, text_column="body,subject").inputs.tolist() == both[::-1]
    assert load(tmp_path, text, legacy="guesses").inputs.tolist() == TEXTS


def test_a_hidden_sheet_is_not_read(tmp_path):
    book = openpyxl.Workbook()
    for sheet, count in ((book.active, 4), (book.create_sheet("scratch"), 9)):
        for row in [("a", "label"), *((NUMBERS[n], "pq"[n % 2]) for n in range(count))]:
            sheet.append(row)
    book["scratch"].sheet_state = "veryHidden"
    book.save(path := tmp_path / "t.xlsx")
    assert len(load_dataset(path).labels) == 4
    assert len(read(path, legacy="guesses").labels) == 9


def test_a_category_may_have_hundreds_of_values(tmp_path):
    towns = [f"town {n % 120}" for n in range(600)]
    text = pd.DataFrame({"town": towns, "spend": NUMBERS, "label": [0, 1] * 300}).to_csv()
    found = load(tmp_path, text)
    assert [found.features[x] for x in found.inputs[:, :120].argmax(1)] == [
        f"town={x}" for x in towns
    ]
    assert load(tmp_path, text, legacy="guesses").features == ("spend",)


def test_it_asks_if_two_columns_could_be_the_label_and_names_the_one_taken(tmp_path, caplog):
    columns = {"spend": NUMBERS[:6], "category": LABELS, "churned": ["no", "yes"] * 3}
    text = (frame := pd.DataFrame(columns)).to_csv(index=False)
    with pytest.raises(InputError, match="--label-column category or --label-column churned"):
        load(tmp_path, text)
    assert "category=late" in load(tmp_path, text, label_column="churned").features
    assert labels_of(load(tmp_path, text, legacy="guesses")) == LABELS
    with caplog.at_level(logging.INFO):
        load(tmp_path, frame[["spend", "churned", "category"]].to_csv(index=False))
    assert "labelled by 'category'" in caplog.text


def test_a_frame_means_what_its_types_say(tmp_path):
    columns = {"shop": pd.Categorical([1, 2, 3] * 2), "class": NUMBERS[:6], "remark": np.nan}
    frame = pd.DataFrame(columns | {"body": pd.Categorical(["van", "saloon"] * 3)})
    frame.index = pd.Index([50, 3, 17, 90, 2, 41], name="patient")
    features = ("shop=1", "shop=2", "shop=3", "class", "body=saloon", "body=van")
    assert dataset_from_arrays(frame, LABELS).features == features
    assert load_dataset(frame.assign(label=LABELS)).features == features
    assert dataset_from_arrays(frame[["class", "remark"]], LABELS).features == ("class",)
    frame[["class"]].add_prefix("a_").assign(label=LABELS).to_parquet(tmp_path / "t.parquet")
    assert load_dataset(tmp_path / "t.parquet").features == ("a_class",)


@pytest.mark.parametrize(
    "cells",
    [
        pa.array([uuid.UUID(int=2**127 + n).bytes for n in range(6)], pa.uuid()),
        pa.array([bytes([200 + n] * 16) for n in range(6)], pa.binary(16)),
        pa.array([(n, 2, 3) for n in range(6)], pa.month_day_nano_interval()),
        pa.array(pd.interval_range(0, 6)),
        pa.array(pd.period_range("2024-01", periods=6, freq="M")),
    ],
    ids=lambda cells: str(cells.type)[:24],
)
def test_arrows_other_types_are_no_features(cells, tmp_path):
    table = pa.table({"key": cells, "size": NUMBERS[:6], "label": LABELS})
    assert load_dataset(table).features == ("size",)
    assert len(load_dataset(table, group_column="key").groups) == 6
    if not pa.types.is_interval(cells.type):  # Parquet has no such type.
        pq.write_table(table, tmp_path / "t.parquet")
        assert load_dataset(tmp_path / "t.parquet").features == ("size",)


def test_an_id_may_be_longer_than_any_files_name(tmp_path):
    assert load(tmp_path, f"id,size,label\n{'x' * 300}/y,1.5,a\n").features == ("size",)


def test_a_parquet_file_with_a_broken_string_is_refused(tmp_path):
    broken = pa.array([b"\xa7"]).view(pa.string())
    pq.write_table(pa.table({"size": [1.5], "label": broken}), tmp_path / "t.parquet")
    with pytest.raises(InputError, match="Save it again"):
        load_dataset(tmp_path / "t.parquet")


def test_dates_are_no_shared_id(tmp_path):
    days = [f"2024-01-{10 + n % 7}" for n in range(600)]
    text = pd.DataFrame({"seen": days, "size": NUMBERS, "label": [0, 1] * 300}).to_csv()
    assert load(tmp_path, text).shared_ids is None


def test_a_small_file_that_unpacks_to_too_much_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("metalearn.data.memory.machine_memory", lambda: 10**6)
    with pytest.raises(InputError, match=r"The first rows of .* alone would take"):
        load(tmp_path, gzip.compress(b"label,x\n" + b"a,1\n" * 10**5), "t.csv.gz")


@pytest.mark.parametrize("types", ["", "zip=category"])
def test_a_run_of_format_7_resumes_with_its_own_guesses(types):
    record = {"settings": {"column_types": types}}
    saved = migrations.upgraded_run_record(record | {"format": 7})["settings"]
    for chosen in ({"column_types": types}, {} if not types else saved):
        resumed = Reading.of(migrations.resumed_settings(saved, chosen))
        assert (resumed.column_types, resumed.legacy) == (types, "guesses")
