"""A backbone as a trunk gives the features that `embed` does, wherever it is cut."""

import jax
import numpy as np
import pytest

from metalearn import InputError
from metalearn.backbones import load_backbone
from metalearn.models import fixed_features, init_trunk
from tests.backbones import tiny
from tests.backbones.tiny_texts import TEXTS, write_text_checkpoint

SLOW = ["mpnet", "bert-cls", "bert-max", "siglip", "vit", "dinov2", "bottleneck"]


@pytest.mark.parametrize("blocks", [1, pytest.param(None, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["bert", *(pytest.param(x, marks=pytest.mark.slow) for x in SLOW)])
def test_the_trained_trunk_is_the_backbone_with_its_params(name, blocks, tmp_path):
    write = tiny.write_checkpoint if name in SLOW[-3:] else write_text_checkpoint
    backbone = load_backbone(write(tmp_path / "model", name))
    inputs = tiny.write_pictures(tmp_path) if backbone.image_size else TEXTS[:5]
    trunk, rows = backbone.last_blocks(blocks), backbone.trunk_inputs(inputs, blocks)
    params, statistics = init_trunk(jax.random.key(0), trunk, rows)
    assert any(path.startswith("0_") for path in params) == (blocks is None)
    assert not {"words", "patches", "stem", "positions"} & params.keys()

    params = jax.tree.map(lambda leaf: 0.9 * leaf + 0.01, params)
    found = jax.jit(fixed_features, static_argnums=0)(trunk.unbind()[0], params, statistics, rows)
    expected = backbone.with_params(params).embed(inputs)
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=1e-4)
    assert np.abs(expected - backbone.embed(inputs)).max() > 1e-2


def test_more_blocks_than_it_has_are_refused(tmp_path):
    with pytest.raises(InputError, match="can train 1 to 2 blocks, and not 3"):
        load_backbone(write_text_checkpoint(tmp_path / "model")).last_blocks(3)
