"""The released version of this project, taken from the repository's history."""

import atexit
import functools
import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

COMMIT = "95dde372f6d3911d10a3a08ea611cf956b4f8dc3"
_REPOSITORY = Path(__file__).parents[2]


class MissingHistoryError(Exception):
    pass


@functools.cache
def released_folder():
    """A copy of the released commit, made once and removed when this process exits."""
    archive = _archive()
    folder = Path(tempfile.mkdtemp(prefix="periodic-released-")).resolve()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        # Python has the filter from 3.11.4, and warns from 3.12 if none is chosen.
        files.extraction_filter = getattr(tarfile, "data_filter", None)
        files.extractall(folder)
    _verify_imports(folder)
    return folder


def released_folder_or_skip():
    """Skip the test if the history lacks the commit, or fail it if CI_REQUIRES_HISTORY is set."""
    import pytest  # the benchmarks use this module too, and run without pytest

    try:
        return released_folder()
    except MissingHistoryError as error:
        if os.environ.get("CI_REQUIRES_HISTORY"):
            raise
        pytest.skip(str(error))


def _archive():
    command = ["git", "-C", _REPOSITORY, "archive", COMMIT, "django_periodic", "tests"]
    try:
        return subprocess.run(command, capture_output=True, check=True).stdout
    except FileNotFoundError:
        cause = "git is not installed"
    except subprocess.CalledProcessError as error:
        cause = error.stderr.decode(errors="replace").strip()
    raise MissingHistoryError(
        f"The released commit {COMMIT[:7]} cannot be read from the history ({cause}). Use a full "
        'clone rather than a source archive; "git fetch --unshallow" completes a shallow one.'
    )


def _verify_imports(folder):
    """With the folder on PYTHONPATH, a child must prefer it to the installed package."""
    code = "import django_periodic, tests; print(django_periodic.__file__); print(tests.__file__)"
    environment = os.environ | {"PYTHONPATH": str(folder)}
    found = subprocess.check_output([sys.executable, "-P", "-c", code], env=environment, text=True)
    for path in found.splitlines():
        assert Path(path).is_relative_to(folder), f"a child imports {path}, outside {folder}"
