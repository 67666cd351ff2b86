"""The classifier as a scikit-learn estimator."""

from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import Tags, _safe_indexing, assert_all_finite, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from metalearn.classifiers.examples import problem_of
from metalearn.classifiers.fit import from_examples
from metalearn.classifiers.fitter import Keys
from metalearn.classifiers.splitting import held_out_rows
from metalearn.data import dataset_from_arrays
from metalearn.data.dataset import class_names_from
from metalearn.data.readers.arrays import holds_texts
from metalearn.data.readers.doubts import with_frame_ids
from metalearn.data.readers.names import is_data_frame
from metalearn.data.readers.options import Reading
from metalearn.encoders.backbone import BackboneChoice
from metalearn.errors import InputError
from metalearn.evaluation import CertificateOptions, NoCertificateError
from metalearn.evaluation.independence import grouped


@dataclass(kw_only=True, eq=False, repr=False)
class FewShotClassifier(ClassifierMixin, BaseEstimator):
    """What `metalearn adapt` learns with no run, for scikit-learn's pipelines and searches.

    It takes vectors, a list of texts, an array of images, or a data frame, which is read as a
    table is. NaN is a gap, in a data frame or if the fitted vectors had any. Classes of unequal
    size are taken for a random sample of the inputs.

    Args:
        certify: Whether to hold some examples out, to bound the error. The bound is void if they
            have helped to fit an earlier step of a pipeline, or to pick the best of a search.
        preprocessor: A transformer, such as `SelectKBest`, that is fitted after the split.
        equal_classes: Whether each class counts equally, in the fit and in the bound.
        independent_rows: Whether you know that no row is a copy of another.
        delta: The chance that the bound is wrong.
        trunk: The backbone for texts or images, as `hf:NAME` or `hf:FOLDER`.
        class_names: Whether the labels may help as names, if the backbone reads text.
        fine_tune: Whether the backbone is adapted too.
        penalty: The price of large weights in the head. None cross-validates it.
        random_state: Seeds the split and the fit.

    Attributes:
        classes_: The labels, in their own type, and in the order of `predict_proba`'s columns.
        error_bound_: The certificate of `predict`, or None. `classifier_.guarantee()` says why.
        classifier_: The `Classifier`, which can be saved, and has a guarantee for each answer.
        preprocessor_: The fitted `preprocessor`, or None. `classifier_` reads its output.

    Examples:
        >>> import metalearn
        >>> inputs, labels = [[0.0], [0.1], [1.0], [1.1]], [3, 3, 7, 7]
        >>> metalearn.FewShotClassifier().fit(inputs, labels).predict([[0.9]]).tolist()
        [7]
    """

    certify: bool = False
    preprocessor: Any = None
    equal_classes: bool = False
    independent_rows: bool = False
    delta: float = 0.05
    trunk: str | None = None
    class_names: bool = True
    fine_tune: bool = False
    penalty: float | None = None
    random_state: Any = 0

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Learns from labelled examples. Given each one's group, it holds out whole groups.

        `sample_weight` says how much each counts in the fit. The bound counts each row once, but
        for those of no weight, which are left out altogether.
        """
        options = {name: getattr(self, name) for name in FewShotClassifier._get_param_names()}
        seed, preprocessor = options.pop("random_state"), options.pop("preprocessor")
        options["choice"] = BackboneChoice(options.pop("trunk"))
        seed = int(seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31))
        CertificateOptions(delta=self.delta)  # It checks the range.
        X = self._checked(X, reset=True) if preprocessor is None else X
        y = column_or_1d(y, warn=True)
        check_consistent_length(X, y, sample_weight)
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        if sample_weight is not None:
            weights = column_or_1d(sample_weight, dtype=float)
            if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
                raise InputError("sample_weight must be finite, not negative, and not all zero.")
            X, y, groups, options["weights"] = (
                x if x is None else _safe_indexing(x, np.flatnonzero(weights))
                for x in (X, y, groups, weights)
            )
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("A classifier needs two classes or more, and y has one class.")
        self.preprocessor_, is_held_out = None, np.zeros(len(y), bool)
        if preprocessor is not None:
            bare = dataset_from_arrays(np.zeros((len(y), 1)), labels, groups=groups)
            if is_data_frame(X) and not self.independent_rows:
                groups = (bare := grouped(with_frame_ids(bare, X))).groups
            problem = problem_of(bare, equal_classes=self.equal_classes)
            options["equal_classes"] = problem.is_balanced
            if self.certify:
                with suppress(NoCertificateError):  # `from_examples` meets the same reason.
                    is_held_out = held_out_rows(Keys.of(seed), problem, bare)
            rows = np.flatnonzero(~is_held_out)
            self.preprocessor_ = clone(preprocessor).fit(_safe_indexing(X, rows), y[rows])
            X = self._checked(_dense(self.preprocessor_.transform(X)), reset=True)
        examples = replace(
            dataset_from_arrays(X, labels, name="X", groups=groups),
            class_names=class_names_from(self.classes_.tolist(), "y"),
            parts=np.where(is_held_out, "test", "train"),
        )
        self.classifier_ = from_examples(examples, Reading(), seed=seed, **options)
        self.error_bound_ = self.classifier_.error_bound
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Each input's label."""
        outputs = self._outputs(X)
        return self.classes_[outputs.argmax(1)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """`[inputs, classes]` probabilities, which cross-validation has calibrated."""
        from scipy.special import softmax

        return softmax(self._outputs(X), axis=1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.categorical = tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = True
        return tags

    def _outputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        if self.preprocessor_ is not None:
            X = _dense(self.preprocessor_.transform(X))
        blocks = self.classifier_._outputs(self._checked(X, reset=False))
        return np.concatenate([found.outputs for found in blocks])

    def _checked(self, X: Any, *, reset: bool) -> Any:
        """A data frame is read as a table is, and matched by its headers."""
        if is_data_frame(X):
            return validate_data(self, X, skip_check_array=True) if reset else X
        if holds_texts(X):
            return X
        X = validate_data(self, X, reset=reset, allow_nd=True, ensure_all_finite="allow-nan")
        if reset:
            self._has_gaps = X.ndim == 2 and bool(np.isnan(X).any())
        if not getattr(self, "_has_gaps", False):
            return X
        import pyarrow as pa  # Only a table has gaps.

        return pa.table({f"x{n}": pa.array(x, from_pandas=True) for n, x in enumerate(X.T)})


def _dense(inputs: Any) -> Any:
    return inputs.toarray() if hasattr(inputs, "toarray") else inputs
