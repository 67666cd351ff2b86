"""Pictures of how a classifier did on the held-out examples."""

import io
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from metalearn.data import Dataset
from metalearn.data.dataset import InputKind
from metalearn.data.readers.images import picture_of, read_bytes
from metalearn.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NAMES = CONFUSION, MISTAKES = "confusion.png", "mistakes.png"

_MOST_LABELLED_CLASSES = 30
_MOST_MISTAKES, _COLUMNS = 40, 5
_THUMBNAIL = 256
_LABEL_WIDTH = 24


def draw_pictures(listed: Dataset, rows: np.ndarray, predicted: np.ndarray) -> dict[str, bytes]:
    """The confusion matrix and, if images were got wrong, a sheet of them. `rows` were held out."""
    labels = listed.labels[rows]
    figures = {CONFUSION: _confusion(listed.class_names, labels, predicted)}
    are_images = InputKind.of(listed.inputs) in {InputKind.IMAGES, InputKind.IMAGE_FILES}
    if (is_wrong := predicted != labels).any() and are_images:
        figures[MISTAKES] = _mistakes(listed, rows[is_wrong], predicted[is_wrong])
    pictures = {}
    for name, figure in figures.items():
        with warnings.catch_warnings(action="ignore"):  # The font may lack a name's letters.
            figure.savefig(buffer := io.BytesIO(), format="png", dpi=100)
        pictures[name] = buffer.getvalue()
    return pictures


def _confusion(names: tuple[str, ...], labels: np.ndarray, predicted: np.ndarray) -> "Figure":
    from matplotlib.figure import Figure

    counts = np.zeros((len(names),) * 2, np.int32)
    np.add.at(counts, (labels, predicted), 1)
    side = min(4 + 0.3 * len(names), 13)
    figure = Figure(figsize=(side, side), layout="constrained")
    axes = figure.subplots()
    axes.imshow(counts, cmap="Blues", vmin=0)
    axes.set(title=f"{len(labels)} held-out examples", xlabel="predicted", ylabel="true class")
    if len(names) <= _MOST_LABELLED_CLASSES:
        places, shown = range(len(names)), list(map(_shortened, names))
        axes.set_xticks(places, shown, rotation=45, ha="right", parse_math=False)
        axes.set_yticks(places, shown, parse_math=False)
        for row, column in np.argwhere(counts):
            colour = "white" if counts[row, column] > counts.max() / 2 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", color=colour)
    return figure


def _mistakes(listed: Dataset, rows: np.ndarray, predicted: np.ndarray) -> "Figure":
    from matplotlib.figure import Figure

    # Rows are in class order, so an even choice shows every class.
    shown = np.linspace(0, len(rows) - 1, min(len(rows), _MOST_MISTAKES)).astype(int)
    columns, lines = min(len(shown), _COLUMNS), -(-len(shown) // _COLUMNS)
    figure = Figure(figsize=(max(2.6 * columns, 5), 0.6 + 3.2 * lines), layout="constrained")
    figure.suptitle(f"Held-out images that it got wrong: {len(shown)} of {len(rows)}")
    for place, (row, guess) in enumerate(zip(rows[shown], predicted[shown], strict=True), 1):
        axes = figure.add_subplot(lines, columns, place)
        axes.imshow(_thumbnail(listed.inputs[row]), cmap="gray")
        axes.set_axis_off()
        name = Path(listed.files[row]).name if listed.files else f"row {row}"
        texts = listed.class_names[listed.labels[row]], listed.class_names[guess], name
        title = "is {}\ntaken for {}\n{}".format(*map(_shortened, texts))
        axes.set_title(title, fontsize="small", parse_math=False)
    return figure


def _thumbnail(image: Any) -> np.ndarray:
    if isinstance(image, Path | bytes):
        picture = picture_of("an image", read_bytes(image)).convert("RGB")
        picture.thumbnail((_THUMBNAIL,) * 2)
        return np.asarray(picture)
    if image.shape[2] != 3:
        return image.mean(2)
    return image if image.dtype == np.uint8 else (image - image.min()) / (np.ptp(image) or 1)


def _shortened(name: str) -> str:
    text = printable(name)
    return text if len(text) <= _LABEL_WIDTH else f"{text[: _LABEL_WIDTH - 1]}…"
