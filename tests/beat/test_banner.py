import pytest

from django_periodic.beat import app


@pytest.mark.parametrize(
    ("names", "words"), [("a", "1 job, 1 declared entry"), ("ab", "2 jobs, 2 declared entries")]
)
def test_the_banner_counts_in_singular_and_plural(settings, monkeypatch, names, words):
    settings.PERIODIC = {"SCHEDULER": "memory"}
    monkeypatch.setattr(app, "distinct_jobs", lambda: dict.fromkeys(names))
    monkeypatch.setattr(app, "declared_entries", lambda: dict.fromkeys(names))
    beat = app.Beat()
    try:
        assert f"{words}\n" in beat.banner()
    finally:
        beat.service.scheduler.close()
