"""Reads the paths of pages from standard input, and runs the examples of each in a fork.

Django is set up and migrated only once, and no page sees what another has declared or stored. For
each page, its output is left in `output.txt`, and its exit status is printed.
"""

import os
import signal
import sys
import traceback
from pathlib import Path

import django
from django.core.management import call_command


def main():
    django.setup()
    call_command("migrate", verbosity=0)
    call_command("check", verbosity=0, stdout=sys.stderr)  # it imports most of what a page needs
    from tests.docs.examples import create_rows, run_page

    create_rows()
    for line in sys.stdin:
        if pid := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
            continue
        signal.alarm(120)
        with Path("output.txt").open("w") as output:
            os.dup2(output.fileno(), 1)
            os.dup2(output.fileno(), 2)
        try:
            run_page(Path(line.strip()))
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)


if __name__ == "__main__":
    main()
