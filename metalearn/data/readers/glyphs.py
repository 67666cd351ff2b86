"""`glyphs`: synthetic pen-stroke characters, drawn when asked for.

Classes share a small stock of strokes, so telling them apart takes more than spotting one stroke.
Only NumPy's frozen legacy stream and exactly rounded arithmetic are used, so that every machine
draws the same pixels and a run can be resumed anywhere.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from metalearn.data.dataset import Dataset
from metalearn.platforms import cpu_count

_CLASSES = 120
_EXAMPLES_PER_CLASS = 80
_SIDE = 32
_STOCK_SIZE = 10
_STROKES_PER_GLYPH = 4


def draw_glyphs() -> Dataset:
    """32×32 grey images. Each bends, shifts and shears its class's strokes, and adds a stray."""
    random = np.random.RandomState(0)
    stock = random.uniform(-0.7, 0.7, (_STOCK_SIZE, 3, 2))
    alphabet: list[tuple[int, ...]] = []
    while len(alphabet) < _CLASSES:
        strokes = tuple(sorted(random.permutation(_STOCK_SIZE)[:_STROKES_PER_GLYPH]))
        if strokes not in alphabet:
            alphabet.append(strokes)
    draws = [_draw_class(random, stock[list(glyph)], _EXAMPLES_PER_CLASS) for glyph in alphabet]
    with ThreadPoolExecutor(cpu_count()) as pool:
        images = list(pool.map(_painted, *zip(*draws, strict=True)))
    return Dataset(
        name="glyphs",
        inputs=np.concatenate(images)[..., None],
        labels=np.repeat(np.arange(_CLASSES, dtype=np.int32), _EXAMPLES_PER_CLASS),
        class_names=tuple(f"glyph_{number:03}" for number in range(_CLASSES)),
        synthetic=True,
    )


def _draw_class(random: np.random.RandomState, strokes: np.ndarray, count: int) -> tuple:
    """What `_painted` needs. `strokes` is [strokes, 3 corners, 2], in a canvas from -1 to 1."""
    bent = strokes + random.uniform(-0.2, 0.2, (count, *strokes.shape))
    corners = np.concatenate([bent, random.uniform(-0.8, 0.8, (count, 1, 3, 2))], axis=1)
    shear = np.eye(2) + random.uniform(-0.18, 0.18, (count, 1, 1, 2, 2))
    corners = shear[..., 0] * corners[..., :1] + shear[..., 1] * corners[..., 1:]
    corners += random.uniform(-0.15, 0.15, (count, 1, 1, 2))
    widths = random.uniform(0.04, 0.08, (count, 1, 1))
    return corners.astype(np.float32), widths, random.uniform(0, 0.2, (count, _SIDE, _SIDE))


def _painted(corners: np.ndarray, widths: np.ndarray, noise: np.ndarray) -> np.ndarray:
    grey = 0.8 * np.clip(1.3 - _distance_to_strokes(corners) / widths, 0, 1) + noise
    return np.round(255 * grey).astype(np.uint8)


def _distance_to_strokes(corners: np.ndarray) -> np.ndarray:
    """[images, side, side]: each pixel's distance to the nearest segment between corners."""
    centres = (2 * np.arange(_SIDE, dtype=np.float32) + 1) / _SIDE - 1
    start = corners[:, :, :-1].reshape(len(corners), -1, 1, 1, 2)
    run = corners[:, :, 1:].reshape(start.shape) - start
    x, y = centres - start[..., 0], centres[:, None] - start[..., 1]
    run_x, run_y = run[..., 0], run[..., 1]
    along = np.clip((x * run_x + y * run_y) / (run_x * run_x + run_y * run_y + 1e-9), 0, 1)
    return np.sqrt((np.square(x - along * run_x) + np.square(y - along * run_y)).min(axis=1))
