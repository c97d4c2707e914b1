"""Draws the README's plot and prints its table, from the rows of zoo.py and streams.py that stand in the docs."""

import math
import statistics
from pathlib import Path
from typing import NamedTuple

DOCS = Path(__file__).parents[2] / "docs"
PLOT = DOCS / "speedups.svg"


class Row(NamedTuple):
    name: str
    speedup: float


def rows_under(heading: str, page: str) -> list[Row]:
    """Of the first table under the heading. Its first column names a row, and so does its size if it has one."""
    section = (DOCS / page).read_text("utf-8").split(f"\n{heading}\n")[1]
    table = section[section.index("\n|") + 1 :].split("\n\n")[0]
    header, _, *lines = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
    cells = [dict(zip(header, line, strict=True)) for line in lines]
    return [
        Row(row[header[0]] + (f" at {row['Size']}" if "Size" in row else ""), float(row["Speed-up"])) for row in cells
    ]


def groups() -> dict[str, list[Row]]:
    return {
        "The zoo: published and exported models": rows_under("## Results", "zoo.md"),
        "Streams whose sizes change at each call": rows_under("## Streams of varied sizes", "performance.md"),
    }


def summary() -> str:
    lines = ["| Speed-up over ONNX Runtime | Rows | Geometric mean | Worst | The worst row |", "|---" * 5 + "|"]
    for name, rows in groups().items():
        mean, worst = statistics.geometric_mean(row.speedup for row in rows), min(rows, key=lambda row: row.speedup)
        lines.append(f"| {name} | {len(rows)} | {mean:.2f} | {worst.speedup:.2f} | {worst.name} |")
    return "\n".join(lines)


def plot() -> str:
    """A bar for each row, from 1 to its speed-up, on a logarithmic axis."""
    left, width, gap = 40, 740, 30

    def y_of(speedup: float) -> int:
        return round(190 - 58 * math.log2(speedup))

    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for tick in (0.8, 1, 1.5, 2, 3, 5, 8):
        parts.append(f'<path d="M{left} {y_of(tick)}h{width}" stroke="{"black" if tick == 1 else "#ddd"}"/>')
        parts.append(f'<text x="{left - 6}" y="{y_of(tick) + 4}" text-anchor="end">{tick}</text>')
    pitch = (width - gap * len(groups())) / sum(map(len, groups().values()))
    x = float(left)
    for label, rows in zip(["The zoo", "Streams"], groups().values(), strict=True):
        parts.append(f'<text x="{x + pitch * len(rows) / 2:.0f}" y="230" text-anchor="middle">{label}</text>')
        for row in sorted(rows, key=lambda row: row.speedup):
            style = f'stroke="{"#1f6feb" if row.speedup >= 1 else "#cf222e"}" stroke-width="{pitch * 0.75:.1f}"'
            x += pitch
            parts.append(f'<path d="M{x:.1f} {y_of(1)}V{y_of(row.speedup)}" {style}><title>{row.name}</title></path>')
        x += gap
    caption = "Speed-up over ONNX Runtime with default settings. Each bar is one model at one size, or one stream."
    parts.append(f'<text x="{left + width // 2}" y="254" text-anchor="middle">{caption}</text>')
    size = f'width="{left + width + 10}" height="266" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


if __name__ == "__main__":
    PLOT.write_text(plot(), "utf-8")
    print(summary())
