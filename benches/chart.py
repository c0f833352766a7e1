"""Draws throughput and CPU per request as an SVG of horizontal bars."""

from html import escape

from throughput import PEERS, Case, Results

ROW, LABEL, BAR, GAP, TOP = 17, 90, 230, 70, 34
OURS, THEIRS, INK = "#0b7261", "#a7b0ba", "#24292f"


def text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(content)}</text>'


def bar(x: float, y: float, fraction: float, colour: str, label: str) -> str:
    shape = f'<rect x="{x:.0f}" y="{y - 11:.0f}" width="{fraction * BAR:.0f}" height="13" fill="{colour}"/>'
    return shape + text(x + fraction * BAR + 5, y, label)


def draw(results: Results, cases: list[Case]) -> str:
    second, bold = LABEL + BAR + GAP, 'font-weight="bold"'
    shapes = [
        text(LABEL, 20, "Throughput ÷ direct (more is better)"),
        text(second, 20, "Proxy CPU per request (less is better)"),
    ]
    y = TOP
    for case in cases:
        direct = results[case]["direct"].rate
        samples = {name: results[case][name] for name in (*PEERS, "herdgate") if name in results[case]}
        longest = max(1, *(sample.rate / direct for sample in samples.values()))
        dearest = max(sample.proxy_ns for sample in samples.values())
        y += ROW
        shapes.append(text(10, y, case.title, bold))
        for name, sample in samples.items():
            y += ROW
            colour, ratio = OURS if name == "herdgate" else THEIRS, sample.rate / direct
            shapes.append(text(10, y, name))
            shapes.append(bar(LABEL, y, ratio / longest, colour, f"{ratio:.2f}"))
            shapes.append(bar(second, y, sample.proxy_ns / dearest, colour, f"{sample.proxy_ns:,.0f} ns"))
        y += ROW // 2
    size = f'width="{second + BAR + GAP + 10}" height="{y + ROW // 2}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="{INK}">'
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>\n"])
