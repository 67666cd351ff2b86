"""The two auto-encoders of *Localized Meta-Learning*, Appendix E.2."""

from collections.abc import Sequence

import flax.linen as nn
from jax import Array

from metalearn.models.convolution import convolve, downsample, upsample
from metalearn.models.network import as_float, flatten
from metalearn.models.normalisation import MaskedBatchNorm

# Channels and stride of each layer but the last, by image side. Stride 1 has a 3×3 kernel and
# stride 2 a 4×4 one. The last layer's kernel covers the whole map, so it is a dense layer.
LAYERS = {
    32: ((16, 1), (32, 2), (64, 1), (64, 2), (128, 1), (128, 2)),
    96: ((32, 2), (64, 2), (128, 2), (256, 2)),
}
EMBEDDING_SIZE = 256


class AutoEncoder(nn.Module):
    """Embeds 32×32 or 96×96 images in 256 dimensions; `reconstruct` goes there and back.

    The decoder mirrors the encoder, and ends in a sigmoid that gives pixels in [0, 1].

    LML can code these embeddings in place of the trunk's features. The layers are those of Appendix
    E.2 of *Localized Meta-Learning: A PAC-Bayes Analysis for Meta-Learning Beyond Global Prior*.
    """

    side: int = 32
    channels: int = 3

    def setup(self) -> None:
        """Builds the encoder and the decoder. Flax calls it."""
        if self.side not in LAYERS:
            raise ValueError(f"The auto-encoders read 32×32 or 96×96 images, not side {self.side}.")
        self.encoder = _Encoder(LAYERS[self.side])
        self.decoder = _Decoder(LAYERS[self.side], self.side, self.channels)

    def __call__(self, images: Array, mask: Array | None = None) -> Array:
        if images.shape[1:] != (self.side, self.side, self.channels):
            expected = (self.side, self.side, self.channels)
            raise ValueError(f"This auto-encoder reads {expected} images, not {images.shape[1:]}.")
        return self.encoder(as_float(images), mask)

    def reconstruct(self, images: Array, mask: Array | None = None) -> Array:
        """The images as decoded from their embeddings. Normalisation ignores padding."""
        return self.decoder(self(images, mask), mask)


class _Encoder(nn.Module):
    layers: Sequence[tuple[int, int]]

    @nn.compact
    def __call__(self, hidden: Array, mask: Array | None) -> Array:
        for channels, stride in self.layers:
            hidden = _activate(_Convolution(channels, stride)(hidden), mask)
        return _activate(nn.Dense(EMBEDDING_SIZE)(flatten(hidden)), mask)


class _Decoder(nn.Module):
    layers: Sequence[tuple[int, int]]
    side: int
    channels: int

    @nn.compact
    def __call__(self, embeddings: Array, mask: Array | None) -> Array:
        widths, strides = zip(*self.layers, strict=True)
        side = self.side // 2 ** strides.count(2)
        hidden = nn.Dense(side * side * widths[-1])(embeddings).reshape(-1, side, side, widths[-1])
        for channels, stride in zip((*widths[-2::-1], self.channels), strides[::-1], strict=True):
            hidden = _Convolution(channels, stride, transposed=True)(_activate(hidden, mask))
        return nn.sigmoid(hidden)


class _Convolution(nn.Module):
    channels: int
    stride: int
    transposed: bool = False

    @nn.compact
    def __call__(self, hidden: Array) -> Array:
        size = 3 if self.stride == 1 else 4
        shape = (size, size, hidden.shape[-1], self.channels)
        kernel = self.param("kernel", nn.initializers.lecun_normal(), shape)
        bias = self.param("bias", nn.initializers.zeros, (self.channels,))
        if self.stride == 1:
            return convolve(hidden, kernel, 1) + bias
        return (upsample if self.transposed else downsample)(hidden, kernel) + bias


def _activate(hidden: Array, mask: Array | None) -> Array:
    return MaskedBatchNorm()(nn.leaky_relu(hidden), mask)
