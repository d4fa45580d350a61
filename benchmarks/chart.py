"""Draws ratios as bars on a logarithmic axis, in SVG."""

import math

LABEL_WIDTH, PANEL_WIDTH, GAP, ROW, TOP = 200, 290, 50, 15, 48
WIN, LOSS, INK, RULE = "#2a78b5", "#d1495b", "#24292f", "#d8dee4"


def _text(x, y, words, anchor="middle", weight="normal"):
    place = f'x="{x:.1f}" y="{y}" text-anchor="{anchor}"'
    return f'<text {place} font-weight="{weight}" fill="{INK}">{words}</text>'


def _panel(left, title, ratios):
    low = math.floor(math.log2(min(0.5, *ratios)))
    high = math.ceil(math.log2(max(2, *ratios)))

    def across(ratio):
        return left + PANEL_WIDTH * (math.log2(ratio) - low) / (high - low)

    yield _text(left + PANEL_WIDTH / 2, 18, title, weight="bold")
    stride = (high - low) // 7 + 1
    for tick in (2.0**power for power in range(low, high + 1) if power % stride == 0):
        colour = INK if tick == 1 else RULE
        yield f'<path d="M{across(tick):.1f} {TOP - 4}v{ROW * len(ratios) + 4}" stroke="{colour}"/>'
        yield _text(across(tick), TOP - 9, f"{tick:.0f}×" if tick >= 1 else f"1/{1 / tick:.0f}")
    for row, ratio in enumerate(ratios):
        start, end = sorted((across(1), across(ratio)))
        shape = f'x="{start:.1f}" y="{TOP + ROW * row}" width="{end - start:.1f}" height="11"'
        yield f'<rect {shape} fill="{WIN if ratio >= 1 else LOSS}"/>'
        yield _text(end + 4, TOP + ROW * row + 10, f"{ratio:.{1 if ratio >= 1 else 2}f}", "start")


def bars(names, panels):
    """One row for each name, and one panel for each title with its list of ratios."""
    width, height = LABEL_WIDTH + len(panels) * (PANEL_WIDTH + GAP), TOP + ROW * len(names) + 10
    size = f'width="{width}" height="{height}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">',
        f'<rect {size} fill="white"/>',
    ]
    for row, name in enumerate(names):
        lines.append(_text(LABEL_WIDTH - 10, TOP + ROW * row + 10, name, "end"))
    for number, (title, ratios) in enumerate(panels.items()):
        lines += _panel(LABEL_WIDTH + number * (PANEL_WIDTH + GAP), title, ratios)
    return "\n".join([*lines, "</svg>\n"])
