"""Pre-trained image models from the Hugging Face hub, in Flax.

`load_backbone` gives a `Backbone`. Its `embed` turns images into features, and its `trunk` is a
module for a learner to adapt.
"""

from metalearn.backbones.backbone import Backbone, load_backbone

__all__ = ["Backbone", "load_backbone"]
