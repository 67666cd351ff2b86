import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer

from metalearn import FewShotClassifier, runs
from metalearn.data import dataset_from_arrays, load_dataset
from metalearn.data.dataset import example_fingerprints
from metalearn.evaluation import NoCertificateError
from metalearn.evaluation.independence import check_new, grouped

COUNT = 120
ROWS = np.arange(COUNT)
GAPS = np.cumsum(np.random.default_rng(0).integers(1, 9, COUNT))
DAYS = pd.date_range("2024-01-05", periods=COUNT)


def table(**columns):
    sizes = np.random.default_rng(1).normal(size=COUNT)
    return pd.DataFrame({"size": sizes, "label": ROWS // 60} | columns)


@pytest.mark.parametrize(
    ("header", "values", "is_feature", "groups"),
    [
        ("customer_id", 10**10 + GAPS, False, None),
        ("Ticket No", GAPS[::-1], False, None),
        ("price", GAPS, True, None),
        ("patient", ROWS // 12, False, 10),
        ("patient", [f"P{n // 12}" if n % 40 else "" for n in ROWS], False, 13),
        ("sessions", ROWS % 11, True, None),
        ("StoreID", ROWS % 5, True, None),
    ],
)
def test_an_id_is_no_feature_and_groups_the_rows_that_share_it(header, values, is_feature, groups):
    rows = grouped(load_dataset(table(**{header: values})))
    assert (header in rows.features) == is_feature
    assert (None if rows.groups is None else len({*rows.groups})) == groups


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y %H:%M", "%b %d, %Y"])
def test_dates_in_order_give_the_period(form):
    dates = DAYS.strftime(form).to_numpy()
    for in_order in (dates, dates[::-1]):
        assert load_dataset(table(opened=in_order)).period == "2024-01-05 to 2024-05-03"
    assert not load_dataset(table(opened=np.random.default_rng(0).permutation(dates))).period


@pytest.mark.parametrize(
    ("other", "are_copies"),
    [
        ({"row": ROWS}, True),
        ({"Unnamed: 0": GAPS}, True),
        ({"split": np.where(ROWS % 2, "train", "test")}, True),
        ({"customer_id": GAPS}, False),
        ({"opened": DAYS}, False),
    ],
)
def test_rows_that_differ_in_any_column_but_a_counter_are_no_copies(other, are_copies):
    rows = load_dataset(table(size=np.sqrt(ROWS // 2), age=np.sin(ROWS // 2), **other))
    check = lambda **more: check_new(rows, np.zeros(0, "<u8"), by_chance=False, **more)  # noqa: E731
    assert not check(independent_rows=True)
    if are_copies:
        with pytest.raises(NoCertificateError, match="60 of the 120"):
            check()
    else:
        assert not check()


def visits(patients, seed):
    random = np.random.default_rng(seed)
    sizes, labels = random.normal(size=len(patients)), random.random(len(patients)) < 0.3
    return pd.DataFrame({"size": sizes, "patient": [f"P{x}" for x in patients], "label": labels})


def test_a_patient_with_one_row_in_each_file_is_found():
    first, second, others = (visits(ROWS + x, seed) for seed, x in enumerate((0, 0, 500)))
    assert "Give each group to only one side" in str(runs.adapt(support=first, held_out=second))
    assert runs.adapt(support=first, held_out=others).error_bound


@pytest.mark.parametrize("preprocessor", [None, make_column_transformer(("passthrough", ["size"]))])
def test_a_frame_apart_from_its_labels_is_grouped(preprocessor):
    frame = visits(ROWS // 6, 0)
    model = FewShotClassifier(certify=True, preprocessor=preprocessor)
    model.fit(frame.drop(columns="label"), frame.label)
    assert model.classifier_._record.groups == runs.adapt(support=frame)._record.groups > 0


def test_copies_are_found_in_a_file_with_other_spare_columns():
    support = table(opened=DAYS).iloc[10:]
    copied = runs.adapt(support=support, held_out=support.drop(columns="opened"))
    assert copied.error_bound is None


def test_seen_rows_count_as_the_promise_counts_them():
    labels = np.append(np.zeros(2000, int), np.arange(1, 100))
    rows = dataset_from_arrays(np.random.default_rng(0).normal(size=(len(labels), 2)), labels)
    seen = example_fingerprints(rows)[:200]
    assert check_new(rows, seen, by_chance=False, equal_classes=100)
    with pytest.raises(NoCertificateError, match="200 of 2,099"):
        check_new(rows, seen, by_chance=False)
