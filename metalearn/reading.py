"""What a user can say about how their files are read. It loads no NumPy, as `--help` shows it."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal

import msgspec

from metalearn.errors import InputError

_Size = Annotated[int, msgspec.Meta(ge=0, description="a whole number, at least 0")]


@dataclass(frozen=True, kw_only=True)
class InputOptions:
    """How inputs are read."""

    text_column: str = ""
    """The column of texts, if a table has several, or has numbers too. Several, with commas
    between them, are read as one text."""
    ignore_columns: str = ""
    """A table's columns to leave out, with commas between them."""
    column_types: str = ""
    """What some columns hold, if the guess is wrong, as in zip=category,size=decimal-comma. The
    types are number, decimal-point, decimal-comma, category, text, vector, image, date and id."""
    skip_damaged: bool = False
    """Leave out the images that can't be read, and list them."""


@dataclass(frozen=True, kw_only=True)
class ReadingOptions(InputOptions):
    """How folders, tables and arrays are read."""

    label_column: str = ""
    """The column or array of class labels, if it isn't called label, class or category."""
    target_column: str = ""
    """For regression: the column of numbers to predict, in place of labels."""
    task_column: str = ""
    """The column that says which task each row is of, such as a user or a site. These natural
    tasks then take the place of tasks that are drawn from classes."""
    group_column: str = ""
    """The column that says which rows belong together. adapt holds out whole groups, such as
    patients. In a run they are groups of related classes, and each of the forecast's calibration
    tasks is drawn from one."""
    order_column: str = ""
    """The column of numbers or dates that puts a natural task's rows in time order. Each task then
    learns from its first rows, and is scored on later ones."""
    class_depth: _Size = 0
    """How many levels of folders make up a class, such as 2 for alphabet/letter. 0 takes one."""
    min_class_size: _Size = 0
    """Leave out the classes that have fewer examples than this."""
    min_task_size: _Size = 0
    """Leave out the natural tasks that have fewer examples than this."""
    parts: Literal["auto", "separate", "joined"] = "auto"
    """For data that comes in parts such as train and test. separate says that they hold different
    classes, and takes them as the split. joined pools them. auto decides by the classes' names."""


def checked_options(
    options: Mapping[str, Any], allowed: type[InputOptions] = ReadingOptions
) -> dict[str, Any]:
    """A function's keyword arguments, if each is `allowed` and in range. None is as not given."""
    types, checked = {field.name: field.type for field in fields(allowed)}, {}
    for name, value in options.items():
        if name not in types:
            raise TypeError(f"There is no argument {name!r}.")
        if value is None:
            continue
        try:
            checked[name] = msgspec.convert(
                value.item() if hasattr(value, "item") else value, types[name]
            )
        except msgspec.ValidationError as error:
            flag = "--" + name.replace("_", "-")
            raise InputError(f"{flag} can't be {value!r}. {error}.") from None
    return checked
