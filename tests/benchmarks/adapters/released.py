"""The released version of django_periodic, run by its own `periodic` adapter."""

from tests.support.released import released_folder

from .periodic import RUN_TABLE, lead_time  # noqa: F401


def delegate():
    return released_folder(), "periodic"
