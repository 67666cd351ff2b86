"""How `adapt` does with no run, on random draws of five classes from a folder of class folders.

    python -m experiments.photos caltech256/

Each classifier is scored on all the other photos of its classes, with each class counting equally.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import tyro

from experiments.figures import RESULTS, Row, write_json
from metalearn import runs

CLASS_SIZES = {"5 × 20": [20] * 5, "50, 50, 50, 50 and 5": [50] * 4 + [5]}


def one_draw(seed: int, classes: list[list[Path]], sizes: list[int]) -> Row:
    """The bound and the errors of one classifier, and the error of a fit to all its examples."""
    random = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as scratch:
        for name, number in enumerate(random.permutation(len(classes))[: len(sizes)]):
            for place, row in enumerate(random.permutation(len(classes[number]))):
                folder = Path(scratch, "support" if place < sizes[name] else "new", str(name))
                folder.mkdir(parents=True, exist_ok=True)
                shutil.copy(classes[number][row], folder)

        def class_errors(classifier: runs.Classifier) -> list[float]:
            found = classifier.predict(Path(scratch, "new"))
            truth = np.array([Path(file).parent.name for file in found.inputs])
            return [np.mean((truth != found.labels)[truth == x]) for x in classifier.class_names]

        certified, whole = (
            runs.adapt(support=Path(scratch, "support"), certify=x, equal_classes=True)
            for x in (True, False)
        )
        errors = class_errors(certified)
        return {
            "bound": certified.error_bound,
            "error": np.mean(errors),
            "last_class_recall": 1 - errors[-1],
            "error_of_whole_fit": np.mean(class_errors(whole)),
        }


def main(photos: Path, /, draws: int = 10, out: Path = RESULTS) -> Row:
    """Writes `photos.json`."""
    folders = sorted({file.parent for file in photos.rglob("*.jpg")})
    classes, found = [sorted(folder.glob("*.jpg")) for folder in folders], {}
    for name, sizes in CLASS_SIZES.items():
        rows = [one_draw(seed, classes, sizes) for seed in range(draws)]
        found[name] = {key: float(np.mean([row[key] for row in rows])) for key in rows[0]}
        found[name]["bounds_below_the_error"] = sum(bool(x["bound"] < x["error"]) for x in rows)
    write_json(out / "photos.json", numbers := {"classes": len(classes), "draws": draws, **found})
    return numbers


if __name__ == "__main__":
    tyro.cli(main)
