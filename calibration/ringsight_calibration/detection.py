"""Detects checkerboard corners from local evidence alone, so that distortion does not matter.

Saddle points are joined by edges, edges are closed into squares, and squares that share a side
are numbered outwards.
"""

import cmath
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from ringsight.arrays import Floats, Image, Ints, Size
from ringsight.geometry.lens import Lens, in_image, pixel_grid, rays_at
from ringsight.geometry.lens_models import Pinhole
from ringsight_calibration.board import Board, Corners
from ringsight_calibration.subpixel import gaussian_blur, interpolate

Square = tuple[int, int, int, int]  # saddles, clockwise in the image

_FIRST_SIDE_PX = 1400
_MIN_SIDE_PX, _MAX_SIDE_PX = 280, 4200
_MAX_CANDIDATES = 4000
_CIRCLE = 3.5 * np.stack([f(np.arange(16) * np.pi / 8) for f in (np.cos, np.sin)], axis=-1)
_MIN_CONTRAST = 2.0  # grey levels, RMS around the circle
_MAX_ASYMMETRY = 0.6
_NEIGHBORS = 24  # ChArUco's markers hold saddles of their own
_MAX_CONTRAST_RATIO = 4
_MIN_EDGE_STEP, _MAX_EDGE_STEP = 0.8, 12  # in contrasts; more means noise beside another edge
_EDGE_SAMPLES = (0.35, 0.65, 0.5, 0.2, 0.8, 0.28, 0.72)  # shares of its length
_EDGE_OFFSET = 0.06  # to each side, as a share of its length: this is inside a marker's margin
_EDGE_CURVATURES = (0, -0.06, 0.06)
_MAX_SKEW = 0.6  # how far opposite sides may differ, as a share of their mean length
_MIN_SINE = 0.2  # of a square's angles
_MAX_BEND_RAD = 0.5  # of a grid line, from one square to the next
_CLOCKWISE = ((0, 0), (1, 0), (1, 1), (0, 1))
_VIEW_SIDE_PX = 480
_VIEW = Pinhole(focal_px=_VIEW_SIDE_PX / 2, center_px=((_VIEW_SIDE_PX - 1) / 2,) * 2)  # 90 degrees
_VIEW_RINGS = ((0, 1), (50, 6), (95, 8))  # degrees off axis, and the number of views there
_MIN_VIEW_OVERLAP = 0.2


def find_corners(gray: Image, board: Board) -> Corners | None:
    """Finds the largest chequered pattern at any scale, to about a pixel."""
    best = None
    for scale in _scales(max(gray.shape)):
        method = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
        found = _largest_grid(cv2.resize(gray, None, fx=scale, fy=scale, interpolation=method))
        if found and len(found) > len(best or ()):
            best = Corners(found.grid, (found.pixels + 0.5) / scale - 0.5)
        if best and len(best) >= 0.6 * board.count:  # refinement will find the rest
            break
    return best


class RectifiedSearch:
    """Searches for the board in local perspective views, where a known lens has undistorted it."""

    def __init__(self, lens: Lens, size_px: Size) -> None:
        self._lens, self._size_px = lens, size_px

    @cached_property
    def _views(self) -> list[tuple[Floats, Floats]]:
        """The rotation and the remap table of each view that overlaps the image."""
        rays = _VIEW.unproject(pixel_grid((_VIEW_SIDE_PX, _VIEW_SIDE_PX)))
        views = []
        for off_axis_deg, count in _VIEW_RINGS:
            for azimuth in np.arange(count) * 2 * np.pi / count:
                off_axis = np.radians(off_axis_deg) + np.array([np.pi / 2, 0])
                x, z = rays_at(off_axis, np.full(2, azimuth))
                camera_from_view = np.column_stack([x, np.cross(z, x), z])
                pixels = self._lens.project(rays @ camera_from_view.T)
                if in_image(pixels, self._size_px).mean() > _MIN_VIEW_OVERLAP:
                    views.append((camera_from_view, np.nan_to_num(pixels, nan=-9).astype("f4")))
        return views

    def find_corners(self, gray: Image, board: Board) -> Corners | None:
        best = None
        for camera_from_view, table in self._views:
            found = _largest_grid(cv2.remap(gray, table, None, cv2.INTER_LINEAR))
            if found and len(found) > len(best or ()):
                pixels = self._lens.project(_VIEW.unproject(found.pixels) @ camera_from_view.T)
                best = Corners(found.grid, pixels) if np.isfinite(pixels).all() else best
            if board.is_enough(best):
                break
        return best


def _scales(side_px: int) -> list[float]:
    first = 0.5 ** max(0, int(np.ceil(np.log2(side_px / _FIRST_SIDE_PX))))
    others = [first * factor for factor in (0.5, 0.25, 2, 4)]
    max_side = min(_MAX_SIDE_PX, max(side_px, 2 * _FIRST_SIDE_PX), 2 * side_px)
    return [first, *(scale for scale in others if _MIN_SIDE_PX <= scale * side_px <= max_side)]


def _largest_grid(gray: Image) -> Corners | None:
    image = gaussian_blur(gray, 1.2)
    pixels, contrasts = _find_saddles(image)
    if len(pixels) < 4:
        return None
    squares = _find_squares(pixels, _find_edges(image, pixels, contrasts))
    cells = max(_number_grids(pixels, _drop_overlapping(pixels, squares)), key=len, default=None)
    return Corners(np.array(list(cells.values())), pixels[list(cells)]) if cells else None


def _find_saddles(image: Floats) -> tuple[Floats, Floats]:
    """Finds point-symmetric saddles of the intensity. Returns their pixels and contrasts."""
    xx, xy, yy = (cv2.Sobel(image, -1, *order) for order in ((2, 0), (1, 1), (0, 2)))
    response = xy * xy - xx * yy
    is_peak = (response == cv2.dilate(response, np.ones((5, 5), np.uint8))) & (response > 1)
    peaks = np.flatnonzero(is_peak)
    peaks = peaks[np.argsort(-response.flat[peaks])[:_MAX_CANDIDATES]]
    pixels = np.column_stack(np.unravel_index(peaks, image.shape)[::-1]).astype(np.float64)

    # One Newton step to where the gradient is zero. Sobel scales second derivatives by 4.
    x, y = (
        2 * (interpolate(image, pixels + e) - interpolate(image, pixels - e)) for e in np.eye(2)
    )
    a, b, c = xx.flat[peaks], xy.flat[peaks], yy.flat[peaks]
    steps = np.column_stack([c * x - b * y, a * y - b * x]) / response.flat[peaks][:, None]
    pixels += steps.clip(-2, 2)

    circle = interpolate(image, pixels[:, None] + _CIRCLE)
    even, odd = circle[:, :8] + circle[:, 8:], circle[:, :8] - circle[:, 8:]
    contrasts = even.std(axis=1) / 2
    asymmetry = np.sqrt((odd**2).mean(axis=1)) / 2
    kept = (contrasts > _MIN_CONTRAST) & (asymmetry < _MAX_ASYMMETRY * contrasts)
    pixels, contrasts = pixels[kept], contrasts[kept]
    duplicates = cKDTree(pixels).query_pairs(3, output_type="ndarray")[:, 1]
    return np.delete(pixels, duplicates, axis=0), np.delete(contrasts, duplicates)


def _find_edges(image: Floats, pixels: Floats, contrasts: Floats) -> Ints:
    """Finds the (N, 2) pairs of saddles joined by an edge that is dark on its right all the way."""
    _, nearest = cKDTree(pixels).query(pixels, min(_NEIGHBORS + 1, len(pixels)))
    pairs = np.stack(np.broadcast_arrays(np.arange(len(pixels))[:, None], nearest), -1)[:, 1:]
    pairs = np.unique(np.sort(pairs.reshape(-1, 2)), axis=0)
    ends = contrasts[pairs]
    pairs = pairs[ends.max(axis=1) < _MAX_CONTRAST_RATIO * ends.min(axis=1)]
    edges = []
    for curvature in _EDGE_CURVATURES:
        directed = np.concatenate([pairs, pairs[:, ::-1]])
        for along in _EDGE_SAMPLES:
            start, end = pixels[directed.T]
            right = (end - start)[:, ::-1] * (-1, 1)
            middle = start + along * (end - start) + 4 * along * (1 - along) * curvature * right
            right *= np.maximum(_EDGE_OFFSET, 1.5 / np.linalg.norm(right, axis=1, keepdims=True))
            step = interpolate(image, middle - right) - interpolate(image, middle + right)
            ends = contrasts[directed]
            low, high = _MIN_EDGE_STEP * ends.max(axis=1), _MAX_EDGE_STEP * ends.min(axis=1)
            directed = directed[(step > low) & (step < high)]
        edges.append(directed)
    return np.unique(np.concatenate(edges), axis=0)


def _find_squares(pixels: Floats, edges: Ints) -> Ints:
    """Finds (N, 4) cycles of edges: clockwise around a dark square, reversed around a light one."""
    successors, predecessors = defaultdict(set), defaultdict(set)
    for start, end in edges.tolist():
        successors[start].add(end)
        predecessors[end].add(start)
    cycles = [
        (a, b, c, d)
        for a, b in edges[edges[:, 0] < edges[:, 1]].tolist()
        for c in successors[b]
        if c > a
        for d in successors[c] & predecessors[a]
        if d > a
    ]
    squares = np.array(cycles, int).reshape(-1, 4)
    sides = _sides(pixels, squares)
    sines = np.sin(np.angle(sides * np.roll(sides, 1, axis=1).conj()))
    is_regular = np.abs(sides[:, 0] + sides[:, 2]) < _MAX_SKEW * np.abs(sides).mean(axis=1)
    dark, light = sines.min(axis=1) > _MIN_SINE, sines.max(axis=1) < -_MIN_SINE
    return np.concatenate([squares[is_regular & dark], squares[is_regular & light, ::-1]])


def _sides(pixels: Floats, squares: Ints) -> NDArray[np.complex128]:
    corners = pixels[squares] @ (1, 1j)
    return np.asarray(np.roll(corners, -1, axis=1) - corners)


def _drop_overlapping(pixels: Floats, squares: Ints) -> list[Square]:
    """Keeps the smallest square on each edge: blur can make a knight's move pass for an edge."""
    perimeters = np.abs(_sides(pixels, squares)).sum(axis=1)
    taken: set[tuple[int, int]] = set()
    kept = []
    for a, b, c, d in squares[np.argsort(perimeters)].tolist():
        if taken.isdisjoint(sides := {(a, b), (b, c), (c, d), (d, a)}):
            taken |= sides
            kept.append((a, b, c, d))
    return kept


def _rotations(square: Square) -> list[Square]:
    a, b, c, d = square
    return [(a, b, c, d), (b, c, d, a), (c, d, a, b), (d, a, b, c)]


def _number_grids(pixels: Floats, squares: list[Square]) -> Iterator[dict[int, tuple[int, int]]]:
    """Yields the column and row of each saddle, for each patch of adjoining squares."""
    at = (pixels @ (1, 1j)).tolist()
    by_side = {rotated[:2]: rotated for square in squares for rotated in _rotations(square)}
    visited: set[int] = set()
    for seed in squares:
        if visited.issuperset(seed):
            continue
        cells = dict(zip(seed, _CLOCKWISE, strict=True))
        saddle_at = {cell: saddle for saddle, cell in cells.items()}
        queue = deque(_rotations(seed))
        while queue:
            b, a, behind_a, behind_b = queue.popleft()
            if (a, b) not in by_side:
                continue
            _, _, c, d = by_side[a, b]
            (ax, ay), (bx, by) = cells[a], cells[b]
            new = {c: (bx + ay - by, by + bx - ax), d: (ax + ay - by, ay + bx - ax)}
            bends = (
                (at[c] - at[b]) / (at[b] - at[behind_b]),
                (at[d] - at[a]) / (at[a] - at[behind_a]),
            )
            is_smooth = all(
                abs(cmath.phase(x)) < _MAX_BEND_RAD and 0.4 < abs(x) < 2.5 for x in bends
            )
            if is_smooth and all(
                cells.get(s, p) == p and saddle_at.get(p, s) == s for s, p in new.items()
            ):
                cells |= new
                saddle_at |= {cell: saddle for saddle, cell in new.items()}
                queue += _rotations(by_side.pop((a, b)))[1:]
        visited.update(cells)
        yield cells
