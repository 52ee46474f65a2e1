"""Draws the README's chart, docs/ratios.svg, from the table of the public suite in docs/benchmarks.md."""

import math
import statistics
from html import escape
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
SECTION = "## The public suite"
DEVICES = {"NVIDIA H100": "#2563c9", "CPU": "#d9781e"}
"""The name and the colour of each column `Ratio`, in order."""
LEFT, RIGHT, TOP, ROW, WIDTH = 215, 50, 62, 19, 680


def ratios(text: str) -> list[tuple[str, str, list[float]]]:
    """Each program, its kind, and its ratio on each device."""
    section = text.partition(SECTION + "\n")[2].partition("\n## ")[0]
    table = next((block for block in section.split("\n\n") if block.strip().startswith("| Program")), None)
    if table is None:
        raise ValueError(f"There is no table of programs under `{SECTION}`.")
    titles, _, *rows = ([cell.strip(" *") for cell in line.split("|")[1:-1]] for line in table.strip().splitlines())
    columns = [k for k, title in enumerate(titles) if title == "Ratio"]
    if len(columns) != len(DEVICES):
        raise ValueError(f"The table needs a column `Ratio` for each of: {', '.join(DEVICES)}.")
    return [(row[0], row[titles.index("Kind")], [float(row[k]) for k in columns]) for row in rows]


def chart(rows: list[tuple[str, str, list[float]]]) -> str:
    """Bars from 1x, on a logarithmic axis."""
    figures = [ratio for _, _, each in rows for ratio in each]
    means = [statistics.geometric_mean(column) for column in zip(*(each for _, _, each in rows), strict=True)]
    low, high = math.floor(math.log2(min(1, *figures))), math.log2(max(2, *figures))
    bottom, bar = TOP + ROW * len(rows), (ROW - 3) / len(DEVICES)

    def x(ratio: float) -> float:
        return round(LEFT + (math.log2(ratio) - low) / (high - low) * (WIDTH - LEFT - RIGHT), 1)

    def text(left: float, base: float, words: str, style: str = "") -> str:
        return f'<text x="{left:g}" y="{base:g}" {style}>{escape(words)}</text>'

    parts = [text(12, 22, "Plait's speed over the faster of jax.jit and torch.compile", 'font-weight="bold"')]
    for k, ((name, colour), mean) in enumerate(zip(DEVICES.items(), means, strict=True)):
        parts.append(f'<rect x="{12 + 300 * k}" y="33" width="10" height="10" fill="{colour}"/>')
        parts.append(text(28 + 300 * k, 42, f"{name}: {mean:.2f}x in geometric mean"))
    for ratio in (2.0**power for power in range(low, math.floor(high) + 1)):
        parts.append(f'<path d="M{x(ratio)} {TOP - 4}V{bottom}" stroke="{"#667080" if ratio == 1 else "#e3e6eb"}"/>')
        parts.append(text(x(ratio), bottom + 15, f"{ratio:g}x", 'text-anchor="middle" fill="#667080"'))
    for k, (name, kind, each) in enumerate(rows):
        top = TOP + ROW * k
        if not k or kind != rows[k - 1][1]:
            parts.append(f'<path d="M12 {top - 1.5}H{WIDTH - 12}" stroke="#e3e6eb"/>')
            parts.append(text(12, top + 12, kind, 'fill="#667080"'))
        parts.append(text(LEFT - 10, top + 12, name, 'text-anchor="end"'))
        for n, (ratio, colour) in enumerate(zip(each, DEVICES.values(), strict=True)):
            (start, end), y = sorted([x(1), x(ratio)]), top + bar * n
            parts.append(
                f'<rect x="{start}" y="{y:g}" width="{max(end - start, 1):.1f}" height="{bar - 1:g}" fill="{colour}"/>'
            )
            parts.append(text(end + 4, y + bar - 1, f"{ratio:.2f}", f'font-size="9" fill="{colour}"'))
    frame = f'xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 26}"'
    opening = f'<svg {frame} font-family="sans-serif" font-size="12" fill="#1d232b">'
    return "\n".join([opening, '<rect width="100%" height="100%" rx="6" fill="#fff"/>', *parts, "</svg>\n"])


if __name__ == "__main__":
    (DOCS / "ratios.svg").write_text(chart(ratios((DOCS / "benchmarks.md").read_text("utf-8"))), "utf-8")
