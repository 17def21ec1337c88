"""Runs ringstore and its peers in turn on one disk, and prints the ratios with their spread."""

import argparse
import json
import os
import sys
from pathlib import Path

import brokers
import chart
import programs
import rows
import table
from process import Failed


def prepare(row: rows.Row, disk: Path) -> None:
    for side in row.sides if row.is_for_brokers else []:
        for arguments in side.setups.values():
            brokers.prepare(side.program, arguments, disk)


def measure(row: rows.Row, number: int, disk: Path, runs: list[table.Run]) -> None:
    """One round of one row. Every other round goes in reverse, so that no side is always first."""
    for side in row.sides[:: -1 if number % 2 else 1]:
        best = table.best_setup(runs, row, side.name)
        for setup, arguments in side.setups.items():
            if number > 0 and setup != best:
                continue
            place = f"{row.name}, round {number + 1}: {side.name} {setup}"
            if row.is_about_latency:
                programs.await_page_reports()
            try:
                figures = programs.run(side.program, arguments, disk)
            except Failed as error:
                print(f"{place} FAILED: {error}", file=sys.stderr)
                continue
            runs.append(
                {
                    "row": row.name,
                    "round": number,
                    "side": side.name,
                    "setup": setup,
                    "figures": figures,
                }
            )
            path = row.target_for(side.name).figure
            print(f"{place}: {table.show(path, table.figure(runs[-1], path))}", file=sys.stderr)


def main() -> int:
    every_row = rows.load()
    parser = argparse.ArgumentParser(prog="scripts/compare", description=__doc__)
    parser.add_argument(
        "dir", type=Path, help="a directory on the disk to measure, with 30 GiB free"
    )
    parser.add_argument(
        "--row", action="append", choices=[row.name for row in every_row], help="only this row"
    )
    parser.add_argument(
        "--rounds", type=int, default=5, help="rounds of each row; 0 only prints (default: 5)"
    )
    parser.add_argument(
        "--runs", type=Path, help="keep every run in this file; other rows' runs stay in it"
    )
    parser.add_argument("--chart", type=Path, help="draw the ratios into this SVG file")
    options = parser.parse_args()
    if not options.dir.is_dir():
        parser.error(f"{options.dir} is not a directory")
    chosen = [
        row for row in every_row if options.rounds > 0 and row.name in (options.row or [row.name])
    ]

    runs: list[table.Run] = (
        json.loads(options.runs.read_text()) if options.runs and options.runs.exists() else []
    )
    disk = options.dir.resolve()
    if chosen and not brokers.is_isolated():
        programs.build({side.program for row in chosen for side in row.sides})
        if any(row.is_for_brokers for row in chosen):
            brokers.isolate()
    for row in chosen:
        runs = [run for run in runs if run["row"] != row.name]
        prepare(row, disk)
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {max(allowed)} if row.one_core else allowed)
        for number in range(options.rounds):
            measure(row, number, disk, runs)
        os.sched_setaffinity(0, allowed)
        if options.runs:
            options.runs.write_text(json.dumps(runs))
    for is_for_brokers in (False, True):
        listed = [row for row in every_row if row.is_for_brokers == is_for_brokers]
        if any(run["row"] == row.name for run in runs for row in listed):
            print(table.markdown(runs, listed), end="\n\n")
    if options.chart:
        options.chart.write_text(chart.draw(table.markdown(runs, every_row)))
    return (
        0 if all(table.ratio(runs, row, target) for row in chosen for target in row.targets) else 1
    )


if __name__ == "__main__":
    sys.exit(main())
