"""The classifier as a scikit-learn estimator."""

from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, assert_all_finite, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from metalearn.classifiers.fit import from_examples
from metalearn.data import dataset_from_arrays
from metalearn.data.dataset import class_names_from
from metalearn.data.readers.arrays import holds_texts
from metalearn.data.readers.names import is_data_frame
from metalearn.data.readers.options import Reading
from metalearn.errors import InputError
from metalearn.evaluation import CertificateOptions


class FewShotClassifier(ClassifierMixin, BaseEstimator):
    """What `metalearn adapt` learns with no run, for scikit-learn's pipelines and searches.

    It takes vectors, a list of texts, an array of images, or a data frame, which is read as a
    table is. NaN is a gap, in a data frame or if the fitted vectors had any. Each class counts
    equally, whatever its size. The best of a search over its parameters is not certified.

    Args:
        certify: Whether to hold some examples out, to bound the error.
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

    Examples:
        >>> import metalearn
        >>> inputs, labels = [[0.0], [0.1], [1.0], [1.1]], [3, 3, 7, 7]
        >>> metalearn.FewShotClassifier().fit(inputs, labels).predict([[0.9]]).tolist()
        [7]
    """

    def __init__(
        self,
        *,
        certify: bool = True,
        delta: float = 0.05,
        trunk: str | None = None,
        class_names: bool = True,
        fine_tune: bool = False,
        penalty: float | None = None,
        random_state: Any = 0,
    ) -> None:
        self.certify = certify
        self.delta = delta
        self.trunk = trunk
        self.class_names = class_names
        self.fine_tune = fine_tune
        self.penalty = penalty
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Learns from labelled examples. Given each one's group, it holds out whole groups."""
        inputs, y = self._checked(X, reset=True), column_or_1d(y, warn=True)
        check_consistent_length(inputs, y)
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("A classifier needs two classes or more, and y has one class.")
        examples = dataset_from_arrays(inputs, labels, name="X", groups=groups)
        examples = replace(examples, class_names=class_names_from(self.classes_.tolist(), "y"))
        options = {name: getattr(self, name) for name in FewShotClassifier._get_param_names()}
        seed = options.pop("random_state")
        seed = int(seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31))
        CertificateOptions(delta=self.delta)  # It checks the range.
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
