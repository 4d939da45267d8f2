"""Measures schedulers side by side, and prints a JSON line for each trial.

BENCH_DATABASE_URL, BENCH_MARIADB_URL and BENCH_REDIS_URL name servers that are meant for testing;
the defaults are on 127.0.0.1. Compare only figures taken together on a quiet machine.

Also: python -m tests.benchmarks.suite | .report | .plans | .limits
"""

import argparse
import json
import signal
from contextlib import closing

from tests.benchmarks import adapters
from tests.benchmarks.databases import DATABASES
from tests.benchmarks.runner import Case, Runner
from tests.benchmarks.scenarios import SCENARIOS


def _some_of(known):
    def parse(text):
        if unknown := set(text.split(",")) - set(known):
            raise argparse.ArgumentTypeError(f"{sorted(unknown)} not among {', '.join(known)}")
        return text.split(",")

    return parse


def scenario(text):
    name, _, sizes = text.partition(":")
    (name,) = _some_of(SCENARIOS)(name)
    return name, [int(n) for n in sizes.split(",")] if sizes else SCENARIOS[name].sizes


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as for Ctrl-C
    parser = argparse.ArgumentParser(
        prog="python -m tests.benchmarks",
        description=__doc__,
        epilog="\n".join(f"{name:22} {one.measure.__doc__}" for name, one in SCENARIOS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    peers = adapters.names()
    parser.add_argument("scenarios", nargs="+", type=scenario, metavar="NAME[:N,N]")
    parser.add_argument("--peers", type=_some_of(peers), default="periodic", help=",".join(peers))
    parser.add_argument(
        "--databases", type=_some_of(DATABASES), default="postgresql", help=",".join(DATABASES)
    )
    parser.add_argument("--jobs", type=int, default=1, help="trials at once, for mostly idle ones")
    options = parser.parse_args()
    with closing(Runner(lambda result: print(json.dumps(result), flush=True))) as runner:
        for name, sizes in options.scenarios:
            cases = [
                Case(name, n, peer, database)
                for n in sizes
                for peer in options.peers
                for database in options.databases
            ]
            if not (supported := [case for case in cases if case.is_supported]):
                parser.error(f"{name} does not apply to these peers and databases")
            runner.run(supported, options.jobs)


if __name__ == "__main__":
    main()
