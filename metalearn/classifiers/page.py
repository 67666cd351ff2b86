"""A classifier in words and pictures: its summary, its details and its `report.html`."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from metalearn.claims import Claim
from metalearn.classifiers.evidence import ALL_LISTED, Confusion, top_log_odds
from metalearn.classifiers.folder import (
    CONFIDENCE,
    CONFUSION,
    MISTAKES,
    ClassifierRecord,
    DoubtfulLabel,
)
from metalearn.data import Dataset
from metalearn.data.dataset import InputKind
from metalearn.data.readers.images import picture_of, read_bytes
from metalearn.evaluation.certificate import ONE_OF_TWO
from metalearn.evaluation.intervals import binomial_upper_bound
from metalearn.evaluation.problem_base import held_out_count
from metalearn.plot_labels import plot_labels
from metalearn.rendering import REPORT, Block, Heading, Picture, Slider, Table, page
from metalearn.text import counted, printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CLASSES_NAMED, _MOST_CLASSES = 8, 25
_LONGEST_TEXT, _MOST_STOPS = 300, 500
_MOST_PICTURED, _COLUMNS, _THUMBNAIL = 40, 5, 256
_LABEL_WIDTH, _BINS = 24, 10


class Tested(NamedTuple):
    """The `rows` of some `examples` that a fit never saw, and its logits for them.

    Unless it `shows_examples`, only the examples' `files` are shown, and none of their content.
    The `blank_rows` were tested too, and got no answer.
    """

    examples: Dataset
    rows: np.ndarray
    logits: np.ndarray
    shows_examples: bool
    blank_rows: np.ndarray = np.zeros(0, int)

    @classmethod
    def of(
        cls, examples: Dataset, rows: np.ndarray, logits: np.ndarray, is_blank: Any, shows: bool
    ) -> Self | None:
        """Those of some rows whose classes it knows, if it answered any."""
        is_known = examples.labels[rows] >= 0
        if not (is_answered := is_known & ~is_blank).any():
            return None
        blank_rows = rows[is_known & is_blank]
        return cls(examples, rows[is_answered], logits[is_answered], shows, blank_rows)

    @property
    def is_wrong(self) -> np.ndarray:
        """Whether each of the rows got another class than its own."""
        return self.logits.argmax(1) != self.examples.labels[self.rows]

    def confusion(self) -> Confusion:
        labels = self.examples.labels[np.append(self.rows, self.blank_rows)]
        predicted = np.append(self.logits.argmax(1), np.full(len(self.blank_rows), -1))
        return Confusion.of(self.examples.class_names, labels, predicted)

    def doubtful(self) -> tuple[DoubtfulLabel, ...]:
        """Each row's place and label, beside the class that it was taken for."""
        examples, names = self.examples, self.examples.class_names
        each = zip(self.rows, self.logits.argmax(1), top_log_odds(self.logits), strict=True)
        return tuple(
            DoubtfulLabel(
                examples.files[row] if examples.files else f"row {row}",
                *(names[examples.labels[row]], names[guess], float(_probability(odds))),
            )
            for row, guess, odds in each
        )

    def surest_first(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The answers, the mistakes and the least log-odds, as less sure rows are taken in."""
        odds, levels = np.unique_inverse(-top_log_odds(self.logits))  # Ties are answered together.
        return np.bincount(levels).cumsum(), np.bincount(levels, self.is_wrong).cumsum(), -odds


def summary(record: ClassifierRecord, *, list_classes: bool = True) -> list[str]:
    """What a user needs to know: how it did, what is promised, and what that assumes."""
    claim, on = record.guarantee, f"on {record.held_out:,} held-out examples."
    lines = [f"{name}: {value:.4g}, {on}" for name, value in claim.measured.items()]
    if claim.kind != "certificate":
        return [*lines, str(claim), *record.notes]
    confusion = Confusion(list(record.classes), record.confusion)
    if record.confusion:
        right, error = confusion.totals()[0].sum(), claim.terms["empirical"]
        lines.append(f"Accuracy: {right / record.held_out:.1%}, {on}")
        if record.groups:
            lines[0] += f" With each group counting equally, it is {1 - error:.1%}."
        elif right > round((1 - error) * record.held_out):
            lines[0] += " The bound counts those of classes that it hardly saw as mistakes."
    examples = "held-out examples" if record.is_given else "examples"
    model = "the backbone" if record.encoder.is_pretrained else "any model that made their features"
    lines += [
        str(claim),
        f"It assumes that new inputs come from the same source as your {examples}, that "
        f"{'the groups' if record.groups else 'those'} are independent (no bursts or near copies), "
        f"and that {model} was not trained on them.",
    ]
    if record.confusion and list_classes:
        merits, counts = _class_counts(record)
        rows = ["{} of {} right, from {} examples".format(*row) for row in counts]
        lines += ["", *confusion.listed(merits, rows)]
        if len(record.classes) > ALL_LISTED:
            lines += confusion.most_confused()
    only_more = "Only more {}, drawn at random, tighten the bound.".format
    if record.groups:
        lines += ["", f"It held out {counted(record.groups, 'group')}. {only_more('groups')}"]
    elif record.is_given:
        lines += ["", only_more("held-out examples")]
    elif record.confusion:
        total = {"": sum(record.classes.values())}
        lines += ["", advice(claim, record.classes if record.problem.is_balanced else total)]
    return [*lines, *record.notes]


def details(record: ClassifierRecord) -> list[str]:
    """Each certificate's terms, predictor and population."""
    default, gibbs = record.guarantee, record.gibbs_guarantee
    lines = [*default.details(), *gibbs.details()]
    if record.penalty is not None:
        lines.append(f"Penalty {record.penalty:.3g}, and temperature {record.temperature:.3g}.")
    if default.kind == gibbs.kind == "certificate":
        lines.append(ONE_OF_TWO)
    return [*lines, f"Only if you predict with --gibbs: {gibbs}"]


def advice(claim: Claim, sizes: Mapping[str, int]) -> str:
    """How many more examples would halve the gap between the measured error and its bound.

    A sample has one size.
    """
    error, wanted, ways = claim.terms["empirical"], min(sizes.values()), len(sizes)
    margin = np.inf
    while margin > claim.terms["margin"] / 2:
        wanted += max(wanted // 50, 1)
        count = ways * held_out_count(wanted, ways)
        errors = round(error * count)
        margin = binomial_upper_bound(errors, count, claim.delta or 0) - errors / count
    lacking = {name: wanted - size for name, size in sizes.items() if size < wanted}
    if ways == 1:
        more = f"{max(lacking.values()):,} more examples"
    elif len(lacking) == len(sizes) and len(set(lacking.values())) == 1:
        more = f"{max(lacking.values())} more examples of each class"
    elif len(lacking) > _CLASSES_NAMED:
        more = f"{wanted} examples in each class"
    else:
        more = ", ".join(f"{count} more of {printable(name)}" for name, count in lacking.items())
    # The bound is printed rounded up, and this is the difference of the printed figures.
    points = np.ceil(1000 * claim.value) / 10 - round(100 * error, 1)
    return (
        f"The bound is {points:.1f} points above the measured error. "
        f"About {more} would halve that. They must be drawn at random. Choose the number first: if "
        "you add examples until the bound looks good, it no longer holds."
    )


def report_files(
    record: ClassifierRecord, tested: Tested | None, doubted: Tested | None
) -> dict[str, bytes]:
    """The page and its pictures. It never lists the mistakes among the `tested` rows."""
    blocks: list[Block] = [*filter(None, summary(record, list_classes=False))]
    pictures = {}
    if doubted:
        pictures = _as_png(_pictured_mistakes(doubted, "cross-validated examples"))
        blocks += [Heading("Doubtful labels"), *_listed_doubts(doubted)]
        blocks += [Picture(name, png) for name, png in pictures.items()]
    if tested:
        pictures |= (plots := draw_pictures(tested, "held-out examples"))
        answered, wrong, odds = tested.surest_first()
        kept = np.unique(np.linspace(0, len(odds) - 1, _MOST_STOPS).round().astype(int))
        (merits, counts), names = _class_counts(record), list(record.classes)
        classes = [
            (names[x], f"{counts[x, 0]} of {counts[x, 1]}", f"{counts[x, 2]:,}")
            for x in np.argsort(merits, stable=True)
        ]
        blocks += [
            Heading("Answering fewer"),
            "Move the slider to leave out the least sure answers. This is measured on the held-out "
            "examples, and is no guarantee. For a certified error, give predict --max-error.",
            Slider([(int(answered[x]), int(wrong[x]), _probability(odds[x])) for x in kept]),
            *(Picture(name, png) for name, png in reversed(plots.items())),
            Heading("Each class"),
            Table(("Class", "Right when held out", "Examples"), classes),
        ]
    blocks += [Heading("What the guarantees cover"), *details(record)]
    what = f"A classifier of {len(record.classes):,} classes"
    examples = counted(sum(record.classes.values()), "example")
    title = f"{what if record.problem.has_classes else 'A regression'}, from {examples}"
    return pictures | {REPORT: page(title, blocks)}


def _class_counts(record: ClassifierRecord) -> tuple[np.ndarray, np.ndarray]:
    """Each class's share right, and a row of how many were right, held out and given."""
    right, tested, _ = Confusion(list(record.classes), record.confusion).totals()
    shares = np.where(tested > 0, right / tested.clip(min=1), 1)
    return shares, np.column_stack([right, tested, list(record.classes.values())])


def _listed_doubts(doubted: Tested) -> list[Block]:
    cells = [
        (
            _example(doubted.examples, row) if doubted.shows_examples else place,
            *classes,
            f"{chance:.4f}",
        )
        for row, (place, *classes, chance) in zip(doubted.rows, doubted.doubtful(), strict=True)
    ]
    return [
        "A fit to the other examples takes these for another class. The surest come first, and are "
        "often wrong labels. Held-out rows aren't listed: correcting them would void the bound.",
        Table(("Example", "Its label", "Taken for", "Probability"), cells),
    ]


def _example(examples: Dataset, row: int) -> str:
    if InputKind.of(examples.inputs) is InputKind.TEXTS:
        text = " ".join(examples.inputs[row].split())
        return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"
    return Path(examples.files[row]).name if examples.files else f"row {row}"


def _probability(log_odds: float) -> str:
    return f"{np.exp(-np.logaddexp(0, -log_odds)):.4f}"


def draw_pictures(tested: Tested, noun: str) -> dict[str, bytes]:
    """PNG files by their names. The `noun` says which rows they are of."""
    title = f"{len(tested.rows):,} {noun}"
    figures = {
        CONFUSION: _confusion(tested.confusion(), title),
        CONFIDENCE: _confidence(tested, title),
    }
    return _as_png(figures | _pictured_mistakes(tested, title))


def _as_png(figures: dict[str, "Figure"]) -> dict[str, bytes]:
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

    kept = list(range(len(confusion.names)))
    if len(kept) > _MOST_CLASSES:
        confused = [number for cell in confusion.pairs() for number in cell[:2]]
        kept = list(dict.fromkeys(confused + kept))[:_MOST_CLASSES]
        title += f": the {len(kept)} most confused of {len(confusion.names):,} classes"
    counts = np.zeros((len(kept),) * 2, int)
    for true, predicted, count in confusion.cells:
        if true in kept and predicted in kept:
            counts[kept.index(true), kept.index(predicted)] = count
    names, fonts = plot_labels([confusion.names[x] for x in kept], _LABEL_WIDTH)
    # An automatic layout would measure every label several times, which is slower than drawing.
    font = FontProperties(family=fonts)
    widest = max(text_to_path.get_text_width_height_descent(x, font, False)[0] for x in names)
    margin, side = 0.6 + widest / 72, 2.5 + 0.3 * len(kept)
    figure = Figure(figsize=(size := margin + side + 0.5, size))
    axes = figure.add_axes((margin / size, margin / size, side / size, side / size))
    axes.pcolormesh(*[range(len(kept))] * 2, counts, cmap="Blues", vmin=0)
    axes.invert_yaxis()
    axes.set_title(title, y=1)
    figure.supxlabel("predicted", x=(margin + side / 2) / size, size="medium")
    figure.supylabel("true class", y=(margin + side / 2) / size, size="medium")
    style: dict[str, Any] = {"parse_math": False, "family": fonts}
    axes.set_xticks(range(len(kept)), names, rotation=45, ha="right", **style)
    axes.set_yticks(range(len(kept)), names, **style)
    for row, column in np.argwhere(counts):
        colour = "white" if counts[row, column] > counts.max() / 2 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=colour)
    return figure


def _confidence(tested: Tested, title: str) -> "Figure":
    """A reliability diagram, beside the error against the share that is answered."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter
    from scipy.special import expit

    figure = Figure(figsize=(10, 4.6))
    figure.suptitle(f"Measured on {title}. These curves are no guarantee.")
    left, right = figure.subplots(1, 2, gridspec_kw={"left": 0.08, "right": 0.97, "top": 0.86})
    probabilities = expit(top_log_odds(tested.logits))
    bins = np.unique_inverse(np.minimum(_BINS * probabilities, _BINS - 1).astype(int))[1]
    sizes = np.bincount(bins)
    claimed, accuracy = (np.bincount(bins, x) / sizes for x in (probabilities, ~tested.is_wrong))
    left.plot([0, 1], [0, 1], color="grey", linestyle=":", label="perfectly calibrated")
    left.plot(claimed, accuracy, "o-", label="measured, with the count in each bin")
    for size, *point in zip(sizes, claimed, accuracy, strict=True):
        left.annotate(size, tuple(point), (5, -10), textcoords="offset points", size="small")
    left.set_title("Reliability", y=1)
    left.set(xlabel="probability of the top class", ylabel="share right")
    left.legend(loc="lower right")
    answered, wrong, _ = tested.surest_first()
    right.plot(answered / answered[-1], wrong / answered, marker=".", markevery=[-1])
    right.set_title("Answering the surest first", y=1)
    right.set(xlabel="share answered", xlim=(0, 1.02))
    right.set(ylabel="error among the answers", ylim=(-0.002, max(right.get_ylim()[1], 0.05)))
    for axis in (left.xaxis, left.yaxis, right.xaxis, right.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return figure


def _pictured_mistakes(tested: Tested, title: str) -> dict[str, "Figure"]:
    are_images = InputKind.of(tested.examples.inputs) in {InputKind.IMAGES, InputKind.IMAGE_FILES}
    if not (tested.is_wrong.any() and are_images and tested.shows_examples):
        return {}
    from matplotlib.figure import Figure

    examples, rows = tested.examples, tested.rows[tested.is_wrong]
    predicted = tested.logits[tested.is_wrong].argmax(1)
    # Rows are in class order, so an even choice shows every class.
    kept = np.linspace(0, len(rows) - 1, min(len(rows), _MOST_PICTURED)).astype(int)
    columns, lines = min(len(kept), _COLUMNS), -(-len(kept) // _COLUMNS)
    figure = Figure(figsize=(max(2.6 * columns, 5), 0.6 + 3.2 * lines), layout="constrained")
    figure.suptitle(f"{len(kept)} of the {len(rows):,} mistakes on {title}")
    names, fonts = plot_labels(examples.class_names, _LABEL_WIDTH)
    files = [_example(examples, x) for x in rows[kept]]
    files, more = plot_labels(files, _LABEL_WIDTH)
    for place, (row, guess) in enumerate(zip(rows[kept], predicted[kept], strict=True), 1):
        axes = figure.add_subplot(lines, columns, place)
        axes.imshow(_thumbnail(examples.inputs[row]), cmap="gray")
        axes.set_axis_off()
        text = f"is {names[examples.labels[row]]}\ntaken for {names[guess]}\n{files[place - 1]}"
        axes.set_title(text, fontsize="small", parse_math=False, family=fonts + more)
    return {MISTAKES: figure}


def _thumbnail(image: Any) -> np.ndarray:
    if isinstance(image, Path | bytes):
        picture = picture_of("an image", read_bytes(image)).convert("RGB")
        picture.thumbnail((_THUMBNAIL,) * 2)
        return np.asarray(picture)
    if image.shape[2] != 3:
        return image.mean(2)
    return image if image.dtype == np.uint8 else (image - image.min()) / (np.ptp(image) or 1)
