"""Laying out amounts as near-square tiles whose areas are in proportion."""

from collections.abc import Sequence
from typing import NamedTuple


class Box(NamedTuple):
    """In percent of the whole map."""

    x: float
    y: float
    width: float
    height: float


def layout(amounts: Sequence[int], aspect: float) -> list[Box]:
    """One box for each amount, on a map `aspect` times as wide as high. Amounts are positive, largest first."""
    total = sum(amounts)
    areas = [amount * aspect / total for amount in amounts]
    boxes: list[Box] = []
    x = y = 0.0
    while len(boxes) < len(areas):
        upright = aspect - x >= 1 - y
        length = 1 - y if upright else aspect - x
        strip = _strip(areas[len(boxes) :], length)
        depth, offset = sum(strip) / length, 0.0
        for area in strip:
            side = area / depth
            box = Box(x, y + offset, depth, side) if upright else Box(x + offset, y, side, depth)
            boxes.append(Box(100 * box.x / aspect, 100 * box.y, 100 * box.width / aspect, 100 * box.height))
            offset += side
        x, y = (x + depth, y) if upright else (x, y + depth)
    return boxes


def _strip(areas: list[float], length: float) -> list[float]:
    """The first few areas: as many as keep making the strip's worst tile squarer."""

    def worst(count: int) -> float:
        square = (sum(areas[:count]) / length) ** 2
        return max(areas[0] / square, square / areas[count - 1])

    count = 1
    while count < len(areas) and worst(count + 1) <= worst(count):
        count += 1
    return areas[:count]
