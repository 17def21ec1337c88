"""Draws the ratios of a comparison's Markdown table. As a program, it reads standard input."""

import math
import sys
from html import escape

PEERS = {"rocketmq", "rocketmq-rust", "raft-engine", "okaywal"}


def bars(markdown: str) -> list[tuple[str, float, str]]:
    """Of each row's first line against a peer: the work, how many times as good, and the peer."""
    found = []
    for line in markdown.splitlines():
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if len(cells) == 7 and cells[0] and (peer := cells[2].partition(" ")[0]) in PEERS:
            work, ours, _, ratio, target = cells[:5]
            value = max(float(ratio.split()[0]), 0.01)
            percentile = f", {ours.split()[0]}" if ours.startswith("p") else ""
            title = work.replace("`", "") + percentile
            found.append((title, value if "≥" in target else 1 / value, peer))
    return found


def draw(markdown: str) -> str:
    """The bars, on a log scale around parity."""
    parity, per_double, step = 460, 45, 22
    parts, y = [], 44
    for title, times, peer in bars(markdown):
        left, right = sorted([parity, round(parity + per_double * math.log2(times))])
        colour = "#2a7ab0" if times >= 1 else "#c0504d"
        parts += [
            f'<text x="10" y="{y + 13}">{escape(title)}</text>',
            f'<rect x="{left}" y="{y}" width="{right - left}" height="17" fill="{colour}"/>',
            f'<text x="{right + 6}" y="{y + 13}">{times:.1f}× {escape(peer)}</text>',
        ]
        y += step
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 {y + 10}"',
            ' font-family="sans-serif" font-size="13">',
            '<rect width="100%" height="100%" fill="#fff"/>',
            '<text x="10" y="22" font-weight="bold">Times as good as the best peer</text>',
            *parts,
            f'<path d="M{parity} 38V{y}" stroke="#444"/></svg>\n',
        ]
    )


if __name__ == "__main__":
    sys.stdout.write(draw(sys.stdin.read()))
