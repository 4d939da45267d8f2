"""`runbeat` on a machine whose clock is wrong by the given seconds."""

import sys
from datetime import timedelta

from django.core.management import execute_from_command_line

from django_periodic import clock


class SkewedClock(clock.Clock):
    def now(self):
        return super().now() + timedelta(seconds=float(sys.argv[1]))


if __name__ == "__main__":
    with clock.use(SkewedClock()):
        execute_from_command_line(["manage.py", "runbeat"])
