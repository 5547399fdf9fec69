"""Draws the ratios as an SVG bar chart, on a logarithmic scale."""

from html import escape
from math import log

LABELS_WIDTH, BARS_WIDTH, ROW_HEIGHT, TOP = 310, 380, 26, 44


def write_chart(ratios, path):
    lowest, highest = min(0.8, *ratios.values()), max(2, *ratios.values())

    def x_of(ratio):
        return round(LABELS_WIDTH + BARS_WIDTH * log(ratio / lowest) / log(highest / lowest))

    peer = x_of(1)
    bottom = TOP + ROW_HEIGHT * len(ratios)
    parts = [
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="24" font-weight="bold">Times as fast as the faster Python peer, on a logarithmic scale</text>',
    ]
    for row, (label, ratio) in enumerate(sorted(ratios.items(), key=lambda item: -item[1])):
        y, (left, right) = TOP + ROW_HEIGHT * row, sorted([peer, x_of(ratio)])
        parts += [
            f'<text x="{LABELS_WIDTH - 8}" y="{y + 14}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{left}" y="{y}" width="{right - left}" height="18" fill="#3b6ea5"/>',
            f'<text x="{right + 6}" y="{y + 14}">{ratio:.1f}x</text>',
        ]
    parts += [
        f'<line x1="{peer}" x2="{peer}" y1="{TOP - 6}" y2="{bottom}" stroke="black" stroke-dasharray="3"/>',
        f'<text x="{peer}" y="{bottom + 14}" text-anchor="middle">the peer</text>',
    ]
    size = f'width="{LABELS_WIDTH + BARS_WIDTH + 60}" height="{bottom + 26}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    path.write_text("\n".join([opening, *parts, "</svg>\n"]))
