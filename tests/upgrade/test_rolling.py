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


def test_a_rolling_upgrade_repeats_nothing_misses_nothing_and_keeps_all_data(
    released, current, new_database
):
    RollingUpgrade(released, current, new_database()).run()


def test_a_migration_that_makes_the_old_node_spin_fails_the_rolling_upgrade(released, new_database):
    faulty = released.copy("faulty")
    faulty.add_migration("wider_fingerprint", WIDER_FINGERPRINT)
    upgrade = RollingUpgrade(released, faulty, new_database())
    upgrade.start_old_node()

    with pytest.raises(AssertionError, match="busy loop: the released node"):
        upgrade.migrate()
