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
