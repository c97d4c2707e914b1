"""Turns cuda_bench's JSON into Markdown tables and a plot.

python bench/cuda/report.py results.json --plot docs/cuda_speedups.svg
"""

import argparse
import json
import math
import statistics
from dataclasses import dataclass
from pathlib import Path

ROLES = ("peer", "own", "routed", "untuned")


@dataclass(frozen=True)
class Row:
    group: str
    shape: str
    listed: bool
    floor: float
    seconds: dict[str, float]

    def speedup(self, role: str) -> float:
        return self.seconds["peer"] / self.seconds[role]


def read_groups(path: Path) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in json.loads(path.read_text())["rows"]:
        seconds = {role: row[role]["seconds"] for role in ROLES}
        groups.setdefault(row["class"], []).append(
            Row(row["class"], row["shape"], row["listed"], row["floor"], seconds)
        )
    return groups


def table(heading: list[str], lines: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in [heading, ["---"] * len(heading), *lines])


def mean(rows: list[Row], role: str) -> str:
    return f"{statistics.geometric_mean(row.speedup(role) for row in rows):.2f}" if rows else ""


def summary(groups: dict[str, list[Row]]) -> str:
    lines = [
        [
            group,
            str(len(rows)),
            mean([row for row in rows if row.listed], "own"),
            mean([row for row in rows if not row.listed], "own"),
            mean(rows, "routed"),
            f"{min(row.speedup('routed') for row in rows):.2f}",
            mean(rows, "untuned"),
        ]
        for group, rows in groups.items()
    ]
    return table(["Class", "Shapes", "Own, listed", "Own, drawn", "Routed", "Routed, worst", "Untuned"], lines)


def details(groups: dict[str, list[Row]]) -> str:
    """The listed shapes, and any other that the routed result loses by more than 3%."""
    lines = [
        [row.group, row.shape, *(f"{1e6 * time:.1f}" for time in (row.floor, *(row.seconds[role] for role in ROLES)))]
        for rows in groups.values()
        for row in rows
        if row.listed or row.speedup("routed") < 0.97
    ]
    return table(["Class", "Shape", "Floor", *(role.capitalize() for role in ROLES)], lines)


def plot(groups: dict[str, list[Row]]) -> str:
    """A dot for each shape, on a logarithmic axis."""
    bottom = 24 * len(groups) + 12

    def x_of(speedup: float) -> str:
        return f"{260 + 130 * math.log2(speedup):.0f}"

    def text(x: str, y: int, anchor: str, words: str) -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>'

    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for tick in (0.7, 1, 1.5, 2, 3, 5, 7):
        parts.append(f'<path d="M{x_of(tick)} 6V{bottom}" stroke="{"black" if tick == 1 else "#ddd"}"/>')
        parts.append(text(x_of(tick), bottom + 16, "middle", str(tick)))
    for number, (group, rows) in enumerate(groups.items()):
        y = 24 * number + 20
        parts.append(text("130", y + 4, "end", group))
        for row in rows:
            fill = "#1f6feb" if row.listed else "none"
            parts.append(f'<circle cx="{x_of(row.speedup("own"))}" cy="{y}" r="4" fill="{fill}" stroke="#1f6feb"/>')
    caption = "Speed-up of own kernels over the vendor's. Filled: listed shapes. Hollow: drawn."
    parts.append(text("380", bottom + 38, "middle", caption))
    size = f'width="680" height="{bottom + 50}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--plot", type=Path, help="where to write the SVG")
    arguments = parser.parse_args()
    groups = read_groups(arguments.results)
    print(summary(groups), details(groups), sep="\n\n")
    if arguments.plot:
        arguments.plot.write_text(plot(groups))


if __name__ == "__main__":
    main()
