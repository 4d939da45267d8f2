import pytest

from tests.upgrade.rolling import RollingUpgrade

#: For a copy of the released package, whose private names never change. An old node goes on
#: storing its own fingerprint, so to the database every entry needs planning for ever.
WIDER_FINGERPRINT = """
    from django.db import migrations, models

    from django_periodic.models.columns import Fingerprint, SparseIndex
    from django_periodic.models.entry import FINGERPRINT

    wider = Fingerprint(*FINGERPRINT.source_expressions, models.F("extra"))
    is_planned = models.Q(changed_at=None, planned_from=wider)
    needs_planning = models.GeneratedField(
        expression=models.Case(models.When(is_planned, then=None), default=models.Value(True)),
        output_field=models.BooleanField(null=True),
        db_persist=True,  # without null=True, so that Django rebuilds the table on SQLite
    )
    index = SparseIndex(fields=["needs_planning"], name="periodic_entry_edited")


    class Migration(migrations.Migration):
        dependencies = [("django_periodic", "LATEST")]
        operations = [
            migrations.AddField("entry", "extra", models.IntegerField(null=True)),
            migrations.RemoveIndex("entry", index.name),
            migrations.RemoveField("entry", "needs_planning"),
            migrations.AddField("entry", "needs_planning", needs_planning),
            migrations.AddIndex("entry", index),
        ]
    """


@pytest.mark.slow
def test_a_rolling_upgrade_repeats_nothing_misses_nothing_and_keeps_all_data(
    released, current, new_database
):
    RollingUpgrade(released, current, new_database()).run()


@pytest.mark.slow
def test_a_migration_that_makes_the_old_node_spin_fails_the_rolling_upgrade(released, new_database):
    faulty = released.copy("faulty")
    faulty.add_migration("wider_fingerprint", WIDER_FINGERPRINT)
    upgrade = RollingUpgrade(released, faulty, new_database())
    upgrade.start_old_node()

    with pytest.raises(AssertionError, match="busy loop: the released node"):
        upgrade.migrate()


def test_a_rename_in_the_upgrade_keeps_the_entry_also_through_a_rollback(
    released, current, new_database
):
    def stored(*columns):
        rows = database.query(f"SELECT {', '.join(columns)} FROM django_periodic_entry")
        return [tuple(row.values()) for row in rows]

    entry = {"job": "note", "schedule": "@yearly"}
    old, new = {"SCHEDULE": {"old": entry}}, {"SCHEDULE": {"new": entry | {"aliases": ["old"]}}}
    released.manage(database := new_database(), "migrate")
    run_and_pause = """
        from django.core.management import call_command
        call_command("runbeat", "--once")
        Entry.objects.get().run_now()
        call_command("runbeat", "--once")
        Entry.objects.pause(reason="Why")
        """
    released.python(database, run_and_pause, periodic=old)
    current.manage(database, "migrate")
    [run] = database.query("SELECT finished_at FROM django_periodic_run")
    assert stored("last_success_at") == [(run["finished_at"],)]

    for release, periodic, name in ((current, new, "new"), (released, old, "old")):
        release.manage(database, "runbeat", "--once", periodic=periodic)
        columns = ("name", "enabled", "retired", "pause_reason", "run_count")
        assert stored(*columns) == [(name, False, False, "Why", 1)]


@pytest.mark.slow
def test_last_success_is_right_for_runs_from_before_and_during_the_upgrade(
    released, current, new_database
):
    def stored(columns, where):
        return database.query(f"SELECT {columns} FROM django_periodic_{where}")

    run_all = """
        from django.core.management import call_command
        for entry in Entry.objects.filter(name__in={}):
            entry.run_now()
        call_command("runbeat", "--once")
        """
    periodic = {"SCHEDULE": {n: {"job": "note", "schedule": "@yearly"} for n in ("early", "late")}}
    released.manage(database := new_database(), "migrate")
    released.manage(database, "runbeat", "--once", periodic=periodic)
    released.python(database, run_all.format(["early", "late"]), periodic=periodic)
    current.manage(database, "migrate")
    released.python(database, run_all.format(["late"]), periodic=periodic)
    runs = stored("entry_name, scheduled_for", "run ORDER BY id")
    latest = {run["entry_name"]: run["scheduled_for"] for run in runs}
    assert len(runs) == 3

    see_what_runs_get = """
        from django_periodic.signals import run_started
        def note(run, **kwargs):
            Run.objects.filter(pk=run.id).update(covers_until=run.last_success)
        run_started.connect(note)
        Run.objects.filter(entry_name="early").delete()  # as pruning would
        """ + run_all.format(["early", "late"])
    current.python(database, see_what_runs_get, periodic=periodic)
    seen = stored("entry_name, covers_until", "run WHERE covers_until IS NOT NULL")
    assert {run["entry_name"]: run["covers_until"] for run in seen} == latest
