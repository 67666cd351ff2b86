"""Pre-trained models of images and of texts from the Hugging Face hub, in Flax.

`load_backbone` gives a `Backbone`. Its `embed` turns inputs into features, and its `trunk` is a
module for a learner to train.
"""

from metalearn.backbones.backbone import Backbone, load_backbone

__all__ = ["Backbone", "load_backbone"]
