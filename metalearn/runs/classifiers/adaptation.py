"""From a user's examples, and perhaps a finished run, to a classifier."""

import os
from typing import Any

import jax

from metalearn.data import Dataset
from metalearn.data.summary import announce
from metalearn.errors import InputError
from metalearn.runs.classifiers import origins
from metalearn.runs.classifiers.classifier import Classifier, check_vacant
from metalearn.runs.classifiers.fitting import fit_classifier
from metalearn.runs.classifiers.forecasts import check_forecastable
from metalearn.runs.settings import all_checked, checked
from metalearn.runs.settings.reading import only_reading
from metalearn.runs.store.folder import RunFolder
from metalearn.runs.store.pools import Pools


def adapt(
    run: str | os.PathLike[str] | None = None,
    *,
    support: str | os.PathLike[str] | Dataset,
    out: str | os.PathLike[str] | None = None,
    delta: float | None = None,
    seed: int = 0,
    certify: bool = True,
    certify_head_only: bool | None = None,
    method: Any = None,
    trunk: Any = None,
    image_size: int | None = None,
    loss_cap: float | None = None,
    forecast: bool = False,
    **reading: Any,
) -> Classifier:
    """Learns a classifier from your own examples, with a bound on its error: `metalearn adapt`.

    It holds some examples out, fits the others, and bounds that fit's error. Where a certificate's
    assumptions fail, it fits all the examples, and says why there is none.

    Args:
        run: The folder of a finished run. With none, it fits logistic regression to a backbone's
            features of images, or to vectors as they are.
        support: The labelled examples: a folder, a table, an `.npz` file, or a `Dataset`. After a
            run on natural tasks, they are the rows of one new task.
        out: A new folder to save the classifier in.
        delta: The chance that the certificate is wrong; by default the run's, or 0.05.
        seed: Seeds the split and the fitting. The best of several seeds is not certified.
        certify: False fits all the examples, and certifies nothing. Either way, each class counts
            equally in the fit, whatever its size.
        certify_head_only: Holds an adapted trunk fixed in the PAC-Bayes certificate, which is then
            exact and quick; by default as in the run.
        method: If the run had a method of your own: that object again, or its `pkg.module:name`.
        trunk: With no run, the pre-trained model (backbone) that gives the features: `hf:NAME` or
            `hf:FOLDER`, by default DINOv2-small. With a run that had a trunk of your own: that
            object again, or its `pkg.module:name`.
        image_size: With no run, the side that images are resized to. By default the backbone's own.
        loss_cap: For regression's bound: the most that one squared error counts for; by default the
            run's.
        forecast: Fits all the examples and, in place of a certificate, forecasts that fit's error
            from the run's test tasks. Yours must be like those.
        **reading: How files are read, such as `label_column`: see `metalearn.data.load_dataset`.

    Raises:
        InputError: For a mistake in the run or the examples, before any long work.
    """
    asked = {"delta": delta, "certify": certify, "certify_head_only": certify_head_only}
    asked |= {"image_size": image_size, "loss_cap": loss_cap, **only_reading(reading)}
    changes = all_checked({name: value for name, value in asked.items() if value is not None})
    key = jax.random.key(checked("seed", seed))
    if out is not None:
        check_vacant(out)
    if forecast and run is None:
        raise InputError(
            "--forecast needs a run, since it forecasts your error from that run's test tasks. "
            "Give the run's folder, or leave out --forecast."
        )
    if run is None and method is None:
        origin = origins.from_nothing(support, changes, trunk=trunk)
    elif run is not None and image_size is None:
        origin = origins.from_run(RunFolder(run), support, changes, method=method, trunk=trunk)
    else:
        raise InputError("--method needs a run, and --image-size is only for when there is none.")
    pools = Pools.load(RunFolder(run)) if forecast and run is not None else None
    if pools:
        origin = origin._replace(caveat=check_forecastable(origin, pools))
    if not origin.plan.backbone:
        announce(origin.listed)
    classifier = fit_classifier(key, origin, pools, seed=int(seed))
    if out is not None:
        classifier.save(out)
    return classifier
