"""Finds a chequered pattern by local evidence alone, so that bending does not matter.

Saddle points are linked along edges, links are closed into squares, and squares that share a side
are numbered outwards.
"""

import cmath
from collections import defaultdict, deque
from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from ringsight.arrays import Floats, Image, Ints
from ringsight_calibration.board import Board, Corners
from ringsight_calibration.sampling import levels_at, smoothed

Square = tuple[int, int, int, int]  # saddles, clockwise in the image

_FIRST_SIDE_PX = 1400
_LEAST_SIDE_PX = 280
_MOST_SIDE_PX = 4200
_MOST_CANDIDATES = 4000
_CIRCLE = 3.5 * np.stack([f(np.arange(16) * np.pi / 8) for f in (np.cos, np.sin)], axis=-1)
_LEAST_CONTRAST = 2.0  # grey levels, RMS around the circle
_MOST_ASYMMETRY = 0.6
_NEIGHBOURS = 24  # ChArUco's markers hold saddles of their own
_MOST_CONTRAST_RATIO = 4
_RISE_IN_CONTRASTS = (0.8, 12)  # above that, the saddles are noise on some other edge
_ALONG_EDGE = (0.35, 0.65, 0.5, 0.2, 0.8, 0.28, 0.72)
_BESIDE_EDGE = 0.06  # of its length, which is inside a marker's margin
_BULGES = (0, -0.06, 0.06)
_MOST_SKEW = 0.6  # how far opposite sides may differ, as a share of their mean length
_LEAST_SINE = 0.2  # of a square's angles
_MOST_BEND_RAD = 0.5  # of a grid line, from one square to the next
_CLOCKWISE = ((0, 0), (1, 0), (1, 1), (0, 1))


def find_lattice(gray: Image, board: Board) -> Corners | None:
    """The largest pattern at any scale, to about a pixel."""
    best = None
    for scale in _scales(max(gray.shape)):
        how = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
        found = largest_lattice(cv2.resize(gray, None, fx=scale, fy=scale, interpolation=how))
        if found and len(found) > len(best or ()):
            best = Corners(found.grid, (found.pixels + 0.5) / scale - 0.5)
        if best and len(best) >= 0.6 * board.count:  # the lens will lead to the rest
            break
    return best


def _scales(side_px: int) -> list[float]:
    first = 0.5 ** max(0, int(np.ceil(np.log2(side_px / _FIRST_SIDE_PX))))
    others = [first * factor for factor in (0.5, 0.25, 2, 4)]
    most = min(_MOST_SIDE_PX, max(side_px, 2 * _FIRST_SIDE_PX), 2 * side_px)
    return [first, *(scale for scale in others if _LEAST_SIDE_PX <= scale * side_px <= most)]


def largest_lattice(gray: Image) -> Corners | None:
    picture = smoothed(gray, 1.2)
    pixels, contrasts = _saddles(picture)
    if len(pixels) < 4:
        return None
    squares = _squares(pixels, _links(picture, pixels, contrasts))
    places = max(_numbered(pixels, _tightest(pixels, squares)), key=len, default=None)
    return Corners(np.array(list(places.values())), pixels[list(places)]) if places else None


def _saddles(picture: Floats) -> tuple[Floats, Floats]:
    """Points that look the same turned by half a turn, and the contrast around each."""
    xx, xy, yy = (cv2.Sobel(picture, -1, *order) for order in ((2, 0), (1, 1), (0, 2)))
    strength = xy * xy - xx * yy
    is_peak = (strength == cv2.dilate(strength, np.ones((5, 5), np.uint8))) & (strength > 1)
    peaks = np.flatnonzero(is_peak)
    peaks = peaks[np.argsort(-strength.flat[peaks])[:_MOST_CANDIDATES]]
    pixels = np.column_stack(np.unravel_index(peaks, picture.shape)[::-1]).astype(np.float64)

    # One Newton step to where the slope vanishes. Sobel's second derivatives are 4 times the true.
    x, y = (
        2 * (levels_at(picture, pixels + e) - levels_at(picture, pixels - e)) for e in np.eye(2)
    )
    a, b, c = xx.flat[peaks], xy.flat[peaks], yy.flat[peaks]
    steps = np.column_stack([c * x - b * y, a * y - b * x]) / strength.flat[peaks][:, None]
    pixels += steps.clip(-2, 2)

    circle = levels_at(picture, pixels[:, None] + _CIRCLE)
    even, odd = circle[:, :8] + circle[:, 8:], circle[:, :8] - circle[:, 8:]
    contrasts = even.std(axis=1) / 2
    asymmetry = np.sqrt((odd**2).mean(axis=1)) / 2
    kept = (contrasts > _LEAST_CONTRAST) & (asymmetry < _MOST_ASYMMETRY * contrasts)
    pixels, contrasts = pixels[kept], contrasts[kept]
    twins = cKDTree(pixels).query_pairs(3, output_type="ndarray")[:, 1]
    return np.delete(pixels, twins, axis=0), np.delete(contrasts, twins)


def _links(picture: Floats, pixels: Floats, contrasts: Floats) -> Ints:
    """(N, 2): saddles joined by an edge that is dark on its right all the way."""
    _, nearest = cKDTree(pixels).query(pixels, min(_NEIGHBOURS + 1, len(pixels)))
    pairs = np.stack(np.broadcast_arrays(np.arange(len(pixels))[:, None], nearest), -1)[:, 1:]
    pairs = np.unique(np.sort(pairs.reshape(-1, 2)), axis=0)
    ends = contrasts[pairs]
    pairs = pairs[ends.max(axis=1) < _MOST_CONTRAST_RATIO * ends.min(axis=1)]
    links = []
    for bulge in _BULGES:
        rising = np.concatenate([pairs, pairs[:, ::-1]])
        for along in _ALONG_EDGE:
            start, end = pixels[rising.T]
            right = (end - start)[:, ::-1] * (-1, 1)
            middle = start + along * (end - start) + 4 * along * (1 - along) * bulge * right
            right *= np.maximum(_BESIDE_EDGE, 1.5 / np.linalg.norm(right, axis=1, keepdims=True))
            rise = levels_at(picture, middle - right) - levels_at(picture, middle + right)
            ends = contrasts[rising]
            least, most = _RISE_IN_CONTRASTS
            rising = rising[(rise > least * ends.max(axis=1)) & (rise < most * ends.min(axis=1))]
        links.append(rising)
    return np.unique(np.concatenate(links), axis=0)


def _squares(pixels: Floats, links: Ints) -> Ints:
    """(N, 4). Links run clockwise around a dark square and the other way around a light one."""
    onward, inward = defaultdict(set), defaultdict(set)
    for start, end in links.tolist():
        onward[start].add(end)
        inward[end].add(start)
    loops = [
        (a, b, c, d)
        for a, b in links[links[:, 0] < links[:, 1]].tolist()
        for c in onward[b]
        if c > a
        for d in onward[c] & inward[a]
        if d > a
    ]
    squares = np.array(loops, int).reshape(-1, 4)
    sides = _sides(pixels, squares)
    sines = np.sin(np.angle(sides * np.roll(sides, 1, axis=1).conj()))
    even = np.abs(sides[:, 0] + sides[:, 2]) < _MOST_SKEW * np.abs(sides).mean(axis=1)
    dark, light = sines.min(axis=1) > _LEAST_SINE, sines.max(axis=1) < -_LEAST_SINE
    return np.concatenate([squares[even & dark], squares[even & light, ::-1]])


def _sides(pixels: Floats, squares: Ints) -> NDArray[np.complex128]:
    corners = pixels[squares] @ (1, 1j)
    return np.asarray(np.roll(corners, -1, axis=1) - corners)


def _tightest(pixels: Floats, squares: Ints) -> list[Square]:
    """In a blur, a knight's move passes for an edge. Its squares are longer than the true ones."""
    perimeters = np.abs(_sides(pixels, squares)).sum(axis=1)
    taken: set[tuple[int, int]] = set()
    kept = []
    for a, b, c, d in squares[np.argsort(perimeters)].tolist():
        if taken.isdisjoint(sides := {(a, b), (b, c), (c, d), (d, a)}):
            taken |= sides
            kept.append((a, b, c, d))
    return kept


def _turns(square: Square) -> list[Square]:
    a, b, c, d = square
    return [(a, b, c, d), (b, c, d, a), (c, d, a, b), (d, a, b, c)]


def _numbered(pixels: Floats, squares: list[Square]) -> Iterator[dict[int, tuple[int, int]]]:
    """For each patch of adjoining squares, its saddles' columns and rows."""
    at = (pixels @ (1, 1j)).tolist()
    by_side = {turned[:2]: turned for square in squares for turned in _turns(square)}
    reached: set[int] = set()
    for seed in squares:
        if reached.issuperset(seed):
            continue
        places = dict(zip(seed, _CLOCKWISE, strict=True))
        holders = {place: saddle for saddle, place in places.items()}
        queue = deque(_turns(seed))
        while queue:
            b, a, behind_a, behind_b = queue.popleft()
            if (a, b) not in by_side:
                continue
            _, _, c, d = by_side[a, b]
            (ax, ay), (bx, by) = places[a], places[b]
            new = {c: (bx + ay - by, by + bx - ax), d: (ax + ay - by, ay + bx - ax)}
            bends = (
                (at[c] - at[b]) / (at[b] - at[behind_b]),
                (at[d] - at[a]) / (at[a] - at[behind_a]),
            )
            is_smooth = all(
                abs(cmath.phase(x)) < _MOST_BEND_RAD and 0.4 < abs(x) < 2.5 for x in bends
            )
            if is_smooth and all(
                places.get(s, p) == p and holders.get(p, s) == s for s, p in new.items()
            ):
                places |= new
                holders |= {place: saddle for saddle, place in new.items()}
                queue += _turns(by_side.pop((a, b)))[1:]
        reached.update(places)
        yield places
