"""A 3x3 convolution as ONNX matrix products on tiles of 4x4: Winograd's F(4x4, 3x3).

It needs a quarter of the multiplications, which pays for its transforms from 64 channels on. In
FP32 it differs from the direct sum by about a hundred-thousandth; half precision would not do.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ringsight.arrays import Floats, Ints
from ringsight.runtime.graph_edits import Nodes

FEWEST_CHANNELS, FEWEST_CELLS = 64, 800
_OUT, _IN = 4, 6  # the sides of a tile
_POINTS = (0, 1, -1, 2, -2)  # and infinity


def _evaluation(terms: int) -> Floats:
    """Of a polynomial at the points."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


# Toom and Cook's product of two polynomials, transposed.
_OF_WEIGHTS, _OF_INPUTS, _TO_OUTPUTS = (
    np.kron(one, one).astype(np.float32)
    for one in (_evaluation(3), np.linalg.inv(_evaluation(_IN)).T, _evaluation(_OUT).T)
)


def tiled_convolution(add: Nodes, table: str, rows: Ints, weights: Floats) -> tuple[str, Ints]:
    """`table` holds a row of channels for each cell, and zeros in row 0; `rows` tells each cell's
    row, and `weights` are (9, inputs, outputs). Gives a new table, without zeros, and its rows."""
    height, width = rows.shape
    padded = np.pad(rows, [(1, 1 + -height % _OUT), (1, 1 + -width % _OUT)])
    tiles = sliding_window_view(padded, (_IN, _IN))[::_OUT, ::_OUT]
    down, across = tiles.shape[:2]
    _, inputs, outputs = weights.shape
    values = add("Gather", table, tiles.reshape(-1, _IN**2).T.astype(np.int32))
    values = add("MatMul", _OF_INPUTS, add("Reshape", values, [_IN**2, -1]))
    by_point = np.tensordot(_OF_WEIGHTS, weights, 1)
    values = add("MatMul", add("Reshape", values, [_IN**2, -1, inputs]), by_point)
    values = add("MatMul", _TO_OUTPUTS, add("Reshape", values, [_IN**2, -1]))
    places = np.arange(down * across * _OUT**2).reshape(_OUT, _OUT, down, across)
    in_order = places.transpose(2, 0, 3, 1).reshape(down * _OUT, across * _OUT)
    return add("Reshape", values, [-1, outputs]), in_order[:height, :width]
