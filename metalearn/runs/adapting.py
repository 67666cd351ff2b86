"""From a user's examples, and perhaps a finished run, to a classifier."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from metalearn.errors import InputError
from metalearn.reading import checked_options
from metalearn.runs.settings import Config, all_checked, checked

if TYPE_CHECKING:
    from metalearn.classifiers import Classifier


def adapt(
    run: str | os.PathLike[str] | None = None,
    *,
    support: Any = None,
    held_out: Any = None,
    out: str | os.PathLike[str] | None = None,
    delta: float | None = None,
    seed: int = 0,
    certify: bool = True,
    equal_classes: bool = False,
    independent_rows: bool = False,
    certify_head_only: bool | None = None,
    method: Any = None,
    trunk: Any = None,
    image_size: int | None = None,
    loss_cap: float | None = None,
    forecast: bool = False,
    classes: str | os.PathLike[str] | Sequence[str] | None = None,
    class_names: bool = True,
    fine_tune: bool = False,
    penalty: float | None = None,
    crop: bool = True,
    bfloat16: bool = False,
    show_examples: bool = False,
    **reading: Any,
) -> "Classifier":
    """Learns a classifier from your own examples, with a bound on its error: `metalearn adapt`.

    It holds some examples out, fits the others, and bounds that fit's error. Where a certificate's
    assumptions fail, it fits all the examples, and says why there is none.

    Args:
        run: The folder of a finished run. With none, it fits a linear head to a backbone's
            features of images or texts, or to vectors as they are. After `run --train-backbone` it
            fits that head on the trained backbone.
        support: The labelled examples: a folder, a table, an `.npz` file, a data frame, a
            `Dataset`, a pair (inputs, labels) or a list of paths. After a run on natural tasks,
            they are the rows of one new task.
        held_out: Labelled rows, drawn at random, to certify it. The support is then only fitted,
            however it was chosen. A test part of the support serves likewise.
        out: A new folder to save the classifier in.
        delta: The chance that the certificate is wrong; by default the run's, or 0.05.
        seed: Seeds the split and the fitting. The best of several seeds is not certified.
        certify: Whether some examples are held out, to bound the error. If not, all are fitted.
        equal_classes: Whether each class counts equally in the fit and in every promise, though
            their sizes differ. Otherwise such examples are taken for a random sample of the inputs.
        independent_rows: Whether you know that the rows are independent. Then repeated rows cost no
            certificate, and rows that share an id are not grouped.
        certify_head_only: Holds an adapted trunk fixed in the PAC-Bayes certificate, which is then
            exact and quick; by default as in the run.
        method: If the run had a method of your own: that object again, or its `pkg.module:name`.
        trunk: With no run, the pre-trained model (backbone) that gives the features: `hf:NAME` or
            `hf:FOLDER`, by default DINOv2-small for images and MiniLM for texts. With a run that
            had a trunk of your own: that object again, or its `pkg.module:name`.
        image_size: With no run, the side that images are resized to. By default the backbone's own.
        loss_cap: For regression's bound: the most that one squared error counts for; by default any
            run's. Intervals need none.
        forecast: Fits all the examples and, in place of a certificate, forecasts that fit's error
            from the run's test tasks. Yours must be like those.
        classes: The classes' names, or a file with one on each line. Those that have no example go
            by their names. With no `support`, all do, and there is no certificate.
        class_names: Whether the linear head may use the classes' names, if its backbone reads text.
        fine_tune: Whether the backbone is adapted with the linear head. It takes minutes, and the
            same call resumes it.
        penalty: The price of large weights in the linear head. By default it is cross-validated.
        crop: With no run, whether the backbone keeps only the middle of each image.
        bfloat16: With no run, whether the backbone multiplies in that type, which is faster on
            recent hardware. The classifier saves the choice, so its certificate covers it.
        show_examples: Whether the report shows the texts, names or pictures of the examples whose
            labels it doubts. Otherwise nothing that is saved holds them, and it gives row numbers.
        **reading: How files are read, such as `label_column`: see `metalearn.data.load_dataset`.

    Raises:
        InputError: For a mistake in the run or the examples, before any long work.
    """
    # `--help` reads this module, and must not wait for JAX.
    from metalearn.classifiers.fine_tuning import checkpoints_kept
    from metalearn.classifiers.fit import from_examples, from_names
    from metalearn.classifiers.folder import check_vacant
    from metalearn.data.readers.options import Reading
    from metalearn.encoders.backbone import BackboneChoice

    asked = {"delta": delta, "certify": certify, "certify_head_only": certify_head_only}
    asked |= {"image_size": image_size, "loss_cap": loss_cap}
    changes = all_checked({name: value for name, value in asked.items() if value is not None})
    changes |= checked_options(reading)
    options = {"seed": checked("seed", seed), "show_examples": show_examples}
    options |= {"held_out": held_out, "equal_classes": equal_classes}
    options["independent_rows"] = independent_rows
    if out is not None:
        check_vacant(out)
    if forecast and run is None:
        raise InputError(
            "--forecast needs a run, since it forecasts your error from that run's test tasks. "
            "Give the run's folder, or leave out --forecast."
        )
    if support is None and classes is None:
        raise InputError("Give labelled examples with --support, or names alone with --classes.")
    if support is None and (penalty is not None or fine_tune or not class_names):
        raise InputError("--penalty, --fine-tune and --no-class-names need --support.")
    if held_out is not None and (support is None or forecast or not certify):
        raise InputError(
            "--held-out certifies a fit to --support. Leave out --forecast and --no-certify."
        )
    if run is None and method is not None:
        raise InputError("--method needs a run.")
    if run is not None and (image_size is not None or not crop or bfloat16):
        raise InputError(
            "--bfloat16, --image-size and --no-crop are only for when there is no run."
        )
    own_code, start, columns = {"method": method, "trunk": trunk}, None, {}
    if run is not None:
        # These import all of a run's code.
        from metalearn.runs.finished import FinishedRun
        from metalearn.runs.folder import RunFolder
        from metalearn.runs.handover import from_run

        start = FinishedRun.open(RunFolder(run), **own_code)
        # A trained backbone goes below the usual head. A forecast is for the run's own learner.
        if start.plan.config.train_backbone and not forecast:
            trunk, columns, options["seen"] = start.encoder, start.columns, start.folder.seen
            changes.setdefault("delta", start.plan.config.delta)
            start = None
        elif classes is not None or penalty is not None or fine_tune:
            raise InputError(
                "--classes, --penalty and --fine-tune are only for when there is no run, or one "
                "with --train-backbone and no --forecast."
            )
    choice = BackboneChoice(trunk, image_size, crop, bfloat16)
    with checkpoints_kept():
        if start:
            classifier = from_run(start, support, changes, own_code, forecast=forecast, **options)
        elif support is None and classes is not None:
            classifier = from_names(classes, choice)
        else:
            options["choice"] = choice
            options |= {"penalty": penalty, "class_names": class_names, "fine_tune": fine_tune}
            options |= {"delta": changes.get("delta", Config.delta), "certify": certify}
            options |= {"loss_cap": changes.get("loss_cap", 0.0), "classes": classes}
            classifier = from_examples(support, Reading.of(changes, columns), **options)
        if out is not None:
            classifier.save(out)
    return classifier
