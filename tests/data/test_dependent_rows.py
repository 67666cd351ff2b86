import numpy as np
import pandas as pd
import pytest

from metalearn.data import load_dataset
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
