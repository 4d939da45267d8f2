"""Prints the time and the plan of each statement that real ticks make on very large tables."""

import argparse
import signal
from contextlib import closing

from tests.benchmarks.databases import DATABASES
from tests.benchmarks.trial import Trial


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as for Ctrl-C
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", action="append", choices=DATABASES, help="default: all")
    parser.add_argument(
        "--rows", type=int, default=1_000_000, help="of entries, of history, and of pending calls"
    )
    options = parser.parse_args()
    for kind in options.database or DATABASES:
        with closing(Trial("periodic", DATABASES[kind]())) as trial:
            print(f"\n{kind}, {options.rows:,} entries, old runs and pending calls", flush=True)
            trial.call("migrate")
            trial.call("fill_tables", options.rows)
            trial.database.analyze()
            trial.call("explain_ticks")


if __name__ == "__main__":
    main()
