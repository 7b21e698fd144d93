"""The layers of a YOLO head as matrix products on tables of cells, in ONNX."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper

from ringsight.arrays import Floats, Ints
from ringsight.runtime.graph_edits import Nodes
from ringsight.runtime.winograd import FEWEST_CELLS, FEWEST_CHANNELS, tiled_convolution


@dataclass(frozen=True, slots=True)
class Layer:
    weights: Floats  # (cells read, inputs, outputs)
    bias: Floats
    activation: str  # the first operator of SiLU or ReLU, or ""


def branch_graph(layers: Sequence[Layer]) -> bytes:
    """Takes a table of cells, and for each of two layers the rows that each result reads.

    The second layer's row -1 is zeros.
    """
    model = helper.make_model(
        onnx.GraphProto(name="branch"), ir_version=8, opset_imports=[helper.make_opsetid("", 17)]
    )
    graph, values = model.graph, "cells"
    add = Nodes(graph, "branch")
    for layer, rows in zip(layers, ("first", "second", ""), strict=True):
        if rows:
            values = add(
                "Gather", add("Pad", values, [0, 0, 1, 0]) if rows == "second" else values, rows
            )
        weights = layer.weights.reshape(-1, len(layer.bias)).astype(np.float32)
        values = add(
            "Gemm",
            add("Reshape", values, [-1, len(weights)]),
            weights,
            layer.bias.astype(np.float32),
        )
        values = _activated(add, values, layer)
    graph.node.extend(add.made)
    types = {"cells": TensorProto.FLOAT, "first": TensorProto.INT32, "second": TensorProto.INT32}
    graph.input.extend(
        helper.make_tensor_value_info(name, kind, [None, None]) for name, kind in types.items()
    )
    graph.output.append(helper.make_tensor_value_info(values, TensorProto.FLOAT, None))
    return bytes(model.SerializeToString())


def tiled_logits(add: Nodes, features: str, grid: list[int], layers: list[Layer]) -> str | None:
    """The class branch for every cell, from features with a border; None if it would not pay."""
    *wide, last = layers
    if math.prod(grid) < FEWEST_CELLS or min(wide[0].weights.shape[1:]) < FEWEST_CHANNELS:
        return None
    rows: Ints = np.arange((grid[0] + 2) * (grid[1] + 2)).reshape(grid[0] + 2, -1)[1:-1, 1:-1]
    table = add("Reshape", features, [-1, wide[0].weights.shape[1]])
    for layer in wide:
        if layer is not wide[0]:
            table, rows = add("Pad", table, [1, 0, 0, 0]), rows + 1
        table, rows = tiled_convolution(add, table, rows, layer.weights)
        table = _activated(add, add("Add", table, layer.bias), layer)
    in_order = add("Gather", table, rows.ravel())
    logits = add("Gemm", last.weights[0].T, in_order, last.bias[:, None], transB=1)
    return add("Reshape", logits, [1, -1, *grid])


def _activated(add: Nodes, values: str, layer: Layer) -> str:
    if layer.activation == "Sigmoid":
        return add("Mul", values, add("Sigmoid", values))
    return add(layer.activation, values) if layer.activation else values
