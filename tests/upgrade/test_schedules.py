"""No schedule fires at another instant, or reads differently, than it did when it was released."""

import os
from pathlib import Path

PROGRAM = Path(__file__).with_name("programs") / "schedule_instants.py"
COUNT = int(os.environ.get("TEST_SCHEDULES", "600"))


def test_seeded_cron_expressions_and_rules_mean_what_they_did(released, current, processes):
    programs = [
        processes.python(PROGRAM, COUNT, env={"PYTHONPATH": str(release.folder)})
        for release in (released, current)
    ]
    assert [program.wait(170) for program in programs] == [0, 0]
    before, after = (program.output.splitlines() for program in programs)
    assert len(before) == COUNT
    assert after == before
