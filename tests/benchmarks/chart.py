"""Draws the ratios as an SVG bar chart."""

from html import escape

LABELS_WIDTH, BARS_WIDTH, ROW_HEIGHT, TOP = 290, 380, 26, 44


def write_chart(ratios, path):
    scale = BARS_WIDTH / max(ratios.values())
    bottom = TOP + ROW_HEIGHT * len(ratios)
    parts = [
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="24" font-weight="bold">Times as fast as the faster Python peer</text>',
    ]
    for row, (label, ratio) in enumerate(sorted(ratios.items(), key=lambda item: -item[1])):
        y = TOP + ROW_HEIGHT * row
        parts += [
            f'<text x="{LABELS_WIDTH - 8}" y="{y + 14}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{LABELS_WIDTH}" y="{y}" width="{ratio * scale:.0f}" height="18" fill="#3b6ea5"/>',
            f'<text x="{LABELS_WIDTH + max(ratio, 1) * scale + 6:.0f}" y="{y + 14}">{ratio:.1f}x</text>',
        ]
    peer = f"{LABELS_WIDTH + scale:.0f}"
    parts += [
        f'<line x1="{peer}" x2="{peer}" y1="{TOP - 6}" y2="{bottom}" stroke="black" stroke-dasharray="3"/>',
        f'<text x="{peer}" y="{bottom + 14}" text-anchor="middle">the peer</text>',
    ]
    size = f'width="{LABELS_WIDTH + BARS_WIDTH + 60}" height="{bottom + 26}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    path.write_text("\n".join([opening, *parts, "</svg>\n"]))
