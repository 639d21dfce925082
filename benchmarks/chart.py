"""A bar chart as SVG."""

from html import escape

_LEFT, _WIDTH, _ROW = 120, 440, 34


def bars(title: str, seconds: dict[str, float]) -> str:
    height, longest = 48 + _ROW * len(seconds), max(seconds.values())
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{height}" '
        'font-family="sans-serif" font-size="14">',
        f'<rect width="640" height="{height}" fill="white"/>',
        f'<text x="12" y="24" font-weight="bold">{escape(title)}</text>',
    ]
    for row, (name, value) in enumerate(seconds.items()):
        top, length = 40 + row * _ROW, _WIDTH * value / longest
        colour = "#3b5bdb" if name == "polystate" else "#adb5bd"
        parts += [
            f'<text x="{_LEFT - 10}" y="{top + 17}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{_LEFT}" y="{top}" width="{length:.1f}" height="24" fill="{colour}"/>',
            f'<text x="{_LEFT + length + 8:.1f}" y="{top + 17}">{value:.2f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
