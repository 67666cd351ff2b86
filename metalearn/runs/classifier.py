"""`Classifier`, which can also open those whose network only a run's code can build."""

from typing import Any

from metalearn.classifiers import Classifier, PredictedValues, Predictions
from metalearn.classifiers.network import FromRun, Network, opened_network

__all__ = ["Classifier", "PredictedValues", "Predictions"]


@opened_network.register
def _from_run(description: FromRun, *arguments: Any) -> Network:
    from metalearn.runs.handover import rebuilt_network  # It imports all of a run's code.

    return rebuilt_network(description, *arguments)
