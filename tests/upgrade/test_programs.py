"""Programs that were written against a release, and are never edited, still pass."""

from pathlib import Path

import pytest

PROGRAMS = sorted(Path(__file__).with_name("programs").glob("program_*.py"))


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_a_program_written_against_an_earlier_release_still_passes(program, processes):
    # It configures Django itself, and leaves its database in a temporary folder.
    environment = {"DJANGO_SETTINGS_MODULE": "", "TMPDIR": str(processes.folder)}
    process = processes.python(program, env=environment)

    assert process.wait(120) == 0, process.output
    assert "The program passes." in process.output
