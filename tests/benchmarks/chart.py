"""Draws a run's headline figures as bars in one SVG."""

import math

from tests.benchmarks.results import NAMES

_WIDTH, _BARS_FROM, _LONGEST_BAR, _ROW = 720, 200, 430, 24
# The chart brings its own background, since a page's theme may differ from the system's.
_STYLE = """
svg { font: 13px system-ui, sans-serif }
.paper { fill: #fff } text { fill: #1f2328 } .ours { fill: #0969da } .peer { fill: #8c959f }
@media (prefers-color-scheme: dark) {
  .paper { fill: #0d1117 } text { fill: #e6edf3 } .ours { fill: #4493f8 } .peer { fill: #6e7681 }
}
"""


def _panels(results):
    def bars(figure, scenario, n, *peers):
        found = {peer: results.get(figure, scenario, n, peer) for peer in ("periodic", *peers)}
        return {peer: value for peer, value in found.items() if not math.isnan(value)}

    small, large = results.small, results.large
    return {
        f"Dispatches a second with {small:,} entries due at once (more is better)": bars(
            "per_s", "burst", small, "pgq_tuned", "periodic_celery", "redbeat", "aps_tuned", "dcb"
        ),
        f"Median lateness in milliseconds beside {small:,} entries (less is better)": bars(
            "p50_ms", "punctual", small, "aps"
        ),
        f"Seconds of CPU in an idle minute with {large:,} entries (less is better)": bars(
            "cpu_s", "idle", large, "aps", "dcb"
        ),
        f"Megabytes of memory with {large:,} entries (less is better)": bars(
            "rss_mb", "idle", large, "aps", "dcb"
        ),
    }


def _bar(peer, value, largest, y):
    length = max(value / largest * _LONGEST_BAR if largest else 0, 1)
    kind = "ours" if peer.startswith("periodic") else "peer"
    shown = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return (
        f'<text x="{_BARS_FROM - 10}" y="{y}" text-anchor="end">{NAMES[peer]}</text>'
        f'<rect class="{kind}" x="{_BARS_FROM}" y="{y - 13}" width="{length:.1f}" height="17"/>'
        f'<text x="{_BARS_FROM + length + 8:.1f}" y="{y}">{shown}</text>'
    )


def draw(results):
    shapes, y = [], 4
    for title, bars in _panels(results).items():
        y += _ROW
        shapes.append(f'<text x="16" y="{y}" font-weight="600">{title}</text>')
        for peer, value in bars.items():
            y += _ROW
            shapes.append(_bar(peer, value, max(bars.values()), y))
        y += _ROW * 2 // 3
    size = f'width="{_WIDTH}" height="{y}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {_WIDTH} {y}">',
            "<title>django_periodic beside other Python schedulers</title>",
            f"<style>{_STYLE}</style>",
            f'<rect class="paper" {size} rx="6"/>',
            *shapes,
            "</svg>\n",
        ]
    )
