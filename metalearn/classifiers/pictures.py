"""Pictures of how a classifier did on some labelled examples."""

import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from metalearn.classifiers.confusion import Confusion
from metalearn.classifiers.evidence import top_log_odds
from metalearn.data import Dataset
from metalearn.data.dataset import InputKind
from metalearn.data.readers.images import picture_of, read_bytes
from metalearn.plot_labels import plot_labels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NAMES = CONFUSION, CONFIDENCE, MISTAKES = "confusion.png", "confidence.png", "mistakes.png"

_MOST_CLASSES = 25
_MOST_MISTAKES, _COLUMNS = 40, 5
_THUMBNAIL = 256
_LABEL_WIDTH = 24
_BINS = 10


def draw_pictures(
    listed: Dataset, rows: np.ndarray, logits: np.ndarray, noun: str, *, show_examples: bool
) -> dict[str, bytes]:
    """PNG files of how some `rows` were classified, by their names. The `noun` says which rows."""
    labels, predicted = listed.labels[rows], logits.argmax(1)
    title, is_wrong = f"{len(rows):,} {noun}", predicted != labels
    figures = {
        CONFUSION: _confusion(Confusion.of(listed.class_names, labels, predicted), title),
        CONFIDENCE: _confidence(top_log_odds(logits), is_wrong, title),
    }
    are_images = InputKind.of(listed.inputs) in {InputKind.IMAGES, InputKind.IMAGE_FILES}
    if is_wrong.any() and are_images and show_examples:
        figures[MISTAKES] = _mistakes(listed, rows[is_wrong], predicted[is_wrong], title)
    pictures = {}
    for name, figure in figures.items():
        figure.savefig(
            buffer := io.BytesIO(), format="png", dpi=100, pil_kwargs={"compress_level": 3}
        )
        pictures[name] = buffer.getvalue()
    return pictures


def _confusion(confusion: Confusion, title: str) -> "Figure":
    from matplotlib.figure import Figure
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    shown = list(range(len(confusion.names)))
    if len(shown) > _MOST_CLASSES:
        confused = [number for cell in confusion.pairs() for number in cell[:2]]
        shown = list(dict.fromkeys(confused + shown))[:_MOST_CLASSES]
        title += f": the {len(shown)} most confused of {len(confusion.names):,} classes"
    counts = np.zeros((len(shown),) * 2, int)
    for true, predicted, count in confusion.cells:
        if true in shown and predicted in shown:
            counts[shown.index(true), shown.index(predicted)] = count
    names, fonts = plot_labels([confusion.names[x] for x in shown], _LABEL_WIDTH)
    # An automatic layout would measure every label several times, which is slower than drawing.
    font = FontProperties(family=fonts)
    widest = max(text_to_path.get_text_width_height_descent(x, font, False)[0] for x in names)
    margin, side = 0.6 + widest / 72, 2.5 + 0.3 * len(shown)
    figure = Figure(figsize=(size := margin + side + 0.5, size))
    axes = figure.add_axes((margin / size, margin / size, side / size, side / size))
    axes.pcolormesh(*[range(len(shown))] * 2, counts, cmap="Blues", vmin=0)
    axes.invert_yaxis()
    axes.set_title(title, y=1)
    figure.supxlabel("predicted", x=(margin + side / 2) / size, size="medium")
    figure.supylabel("true class", y=(margin + side / 2) / size, size="medium")
    style: dict[str, Any] = {"parse_math": False, "family": fonts}
    axes.set_xticks(range(len(shown)), names, rotation=45, ha="right", **style)
    axes.set_yticks(range(len(shown)), names, **style)
    for row, column in np.argwhere(counts):
        colour = "white" if counts[row, column] > counts.max() / 2 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=colour)
    return figure


def _confidence(odds: np.ndarray, is_wrong: np.ndarray, title: str) -> "Figure":
    """A reliability diagram, beside the error against the share that is answered."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter
    from scipy.special import expit

    figure = Figure(figsize=(10, 4.6))
    figure.suptitle(f"Measured on {title}. These curves are no guarantee.")
    left, right = figure.subplots(1, 2, gridspec_kw={"left": 0.08, "right": 0.97, "top": 0.86})
    probabilities = expit(odds)
    bins = np.unique_inverse(np.minimum(_BINS * probabilities, _BINS - 1).astype(int))[1]
    sizes = np.bincount(bins)
    claimed, accuracy = (np.bincount(bins, x) / sizes for x in (probabilities, ~is_wrong))
    left.plot([0, 1], [0, 1], color="grey", linestyle=":", label="perfectly calibrated")
    left.plot(claimed, accuracy, "o-", label="measured, with the count in each bin")
    for size, *point in zip(sizes, claimed, accuracy, strict=True):
        left.annotate(size, tuple(point), (5, -10), textcoords="offset points", size="small")
    left.set_title("Reliability", y=1)
    left.set(xlabel="probability of the top class", ylabel="share right")
    left.legend(loc="lower right")
    # Inputs that tie are answered together.
    levels = np.unique_inverse(-odds)[1]
    answered, wrong = np.bincount(levels).cumsum(), np.bincount(levels, is_wrong).cumsum()
    right.plot(answered / len(odds), wrong / answered, marker=".", markevery=[-1])
    right.set_title("Answering the surest first", y=1)
    right.set(xlabel="share answered", xlim=(0, 1.02))
    right.set(ylabel="error among the answers", ylim=(-0.002, max(right.get_ylim()[1], 0.05)))
    for axis in (left.xaxis, left.yaxis, right.xaxis, right.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return figure


def _mistakes(listed: Dataset, rows: np.ndarray, predicted: np.ndarray, title: str) -> "Figure":
    from matplotlib.figure import Figure

    # Rows are in class order, so an even choice shows every class.
    shown = np.linspace(0, len(rows) - 1, min(len(rows), _MOST_MISTAKES)).astype(int)
    columns, lines = min(len(shown), _COLUMNS), -(-len(shown) // _COLUMNS)
    figure = Figure(figsize=(max(2.6 * columns, 5), 0.6 + 3.2 * lines), layout="constrained")
    figure.suptitle(f"{len(shown)} of the {len(rows):,} mistakes on {title}")
    names, fonts = plot_labels(listed.class_names, _LABEL_WIDTH)
    files = [Path(listed.files[x]).name if listed.files else f"row {x}" for x in rows[shown]]
    files, more = plot_labels(files, _LABEL_WIDTH)
    for place, (row, guess) in enumerate(zip(rows[shown], predicted[shown], strict=True), 1):
        axes = figure.add_subplot(lines, columns, place)
        axes.imshow(_thumbnail(listed.inputs[row]), cmap="gray")
        axes.set_axis_off()
        text = f"is {names[listed.labels[row]]}\ntaken for {names[guess]}\n{files[place - 1]}"
        axes.set_title(text, fontsize="small", parse_math=False, family=fonts + more)
    return figure


def _thumbnail(image: Any) -> np.ndarray:
    if isinstance(image, Path | bytes):
        picture = picture_of("an image", read_bytes(image)).convert("RGB")
        picture.thumbnail((_THUMBNAIL,) * 2)
        return np.asarray(picture)
    if image.shape[2] != 3:
        return image.mean(2)
    return image if image.dtype == np.uint8 else (image - image.min()) / (np.ptp(image) or 1)
