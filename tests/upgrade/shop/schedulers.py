import os
import time
from pathlib import Path

from django_periodic.beat import DatabaseScheduler


class TickLogger(DatabaseScheduler):
    """Writes the time of each tick to the file that TEST_TICK_LOG names."""

    def tick(self):
        with Path(os.environ["TEST_TICK_LOG"]).open("a") as log:
            log.write(f"{time.time()}\n")
        return super().tick()
