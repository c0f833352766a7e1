"""Draws CPU per request and throughput as an SVG of horizontal bars."""

from html import escape

from throughput import MAIN, PEERS, Results

ROW, LABEL, BAR, GAP, TOP = 17, 190, 230, 70, 34
OURS, THEIRS, INK = "#0b7261", "#a7b0ba", "#24292f"
LABELS = {peer: peer for peer in PEERS} | {
    "herdgate": "herdgate, no rule",
    MAIN: "herdgate, client-filled rule",
}


def text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(content)}</text>'


def bar(x: float, y: float, fraction: float, colour: str, label: str) -> str:
    shape = f'<rect x="{x:.0f}" y="{y - 11:.0f}" width="{fraction * BAR:.0f}" height="13" fill="{colour}"/>'
    return shape + text(x + fraction * BAR + 5, y, label)


def draw(results: Results) -> str:
    second, bold = LABEL + BAR + GAP, 'font-weight="bold"'
    shapes = [
        text(LABEL, 20, "CPU a request, with Redis's (less is better)"),
        text(second, 20, "Requests a second (more is better)"),
    ]
    y = TOP
    for case, samples in results.items():
        names = [name for name in LABELS if name in samples]
        if not case.is_main or not names:
            continue
        costs, rates = (
            {name: samples.figure(name, field).median for name in names} for field in ("cpu_ns", "rate")
        )
        y += ROW
        shapes.append(text(10, y, case.title, bold))
        for name in names:
            y += ROW
            colour, cost, rate = THEIRS if name in PEERS else OURS, costs[name], rates[name]
            shapes.append(text(10, y, LABELS[name]))
            shapes.append(bar(LABEL, y, cost / max(costs.values()), colour, f"{cost / 1000:.1f} µs"))
            shapes.append(bar(second, y, rate / max(rates.values()), colour, f"{rate:,.0f}"))
        y += ROW // 2
    size = f'width="{second + BAR + GAP + 10}" height="{y + ROW // 2}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="{INK}">'
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>\n"])
