"""Pre-trained image models from the Hugging Face hub, in Flax."""

from metalearn.backbones.backbone import Backbone, load_backbone

__all__ = ["Backbone", "load_backbone"]
