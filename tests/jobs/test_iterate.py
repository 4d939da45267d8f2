"""`iterate`, stopped after any row and taken up again from its cursor."""

from contextlib import suppress

import pytest
from django.contrib.auth.models import Group, Permission, User
from django.contrib.sessions.models import Session
from django.db.models import F
from django.utils import timezone
from django_tasks_db.models import DBTaskResult

from django_periodic import current_run
from django_periodic.core import iteration
from django_periodic.models import Entry
from django_periodic.testing import running

pytestmark = pytest.mark.usefixtures("groups")


class Crash(BaseException):
    pass


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr(iteration, "ITERATED_AT_ONCE", 2)


def work_done(job, crash_every=None):
    """What the job passes to `do`, over as many runs as it takes."""
    done, cursor = [], None
    for _ in range(100):
        before = len(done)

        def do(work, before=before):
            if len(done) - before == crash_every:
                raise Crash
            done.append(work)

        with running(cursor=cursor) as run, suppress(Crash):
            job(run, do)
            return done
        cursor = run.cursor
    raise AssertionError("it never ends")


def one_loop(run, do):
    for group in run.iterate(Group.objects.order_by("-name").reverse()):
        do(group.pk)


def loops_in_sequence(run, do):
    for rows in (Group.objects, Permission.objects.filter(pk__lt=0), Group.objects.exclude(pk=2)):
        for row in run.iterate(rows):
            do(row.pk)


def nested_loops(run, do):
    for outer in run.iterate(Group.objects.filter(pk__lte=3)):
        for rows in (Group.objects.filter(pk__gt=outer.pk), Group.objects.filter(pk=1)):
            for inner in run.iterate(rows):
                do((outer.pk, inner.pk))


def a_loop_that_is_left_early(run, do):
    for group in run.iterate(Group.objects):
        if group.pk == 3:
            break
        do(group.pk)
    one_loop(run, do)


def checkpoints_within_each_row(run, do):
    for group in run.iterate(Group.objects):
        for page in range(run.cursor or 0, 2):
            do((group.pk, page))
            run.checkpoint(page + 1)


def a_filter_on_the_present_time(run, do):
    users = Group.objects.exclude(user__last_login__gt=timezone.now())
    for group in run.iterate(users):
        do(group.pk)


@pytest.mark.parametrize("crash_every", [1, 2, 3])
@pytest.mark.parametrize(
    ("job", "count"),
    [
        (one_loop, 5),
        (loops_in_sequence, 9),
        (nested_loops, 12),
        (a_loop_that_is_left_early, 7),
        (a_filter_on_the_present_time, 5),
        (checkpoints_within_each_row, 10),
    ],
)
def test_each_row_is_done_once_wherever_the_runs_stop(job, count, crash_every):
    uninterrupted = work_done(job)
    assert len(uninterrupted) == count
    assert work_done(job, crash_every) == uninterrupted


def test_a_job_that_branches_on_a_checkpoint_of_its_own_leaves_nothing_out():
    def job(run, do):
        if run.cursor is None:
            for group in run.iterate(Group.objects.filter(pk=1)):
                do(("first", group.pk))
            run.checkpoint("second part")
        one_loop(run, do)

    assert work_done(job, crash_every=3) == [("first", 1), 1, 2, 3, 4, 5]


def test_a_loop_that_a_later_run_leaves_out_is_not_taken_for_the_next():
    def job(run, do):
        for remainder in (0, 1):
            rows = Group.objects.alias(rest=F("pk") % 2).filter(rest=remainder)
            if rows.exists():
                for group in run.iterate(rows):
                    do(group.pk)
                rows.delete()

    assert work_done(job, crash_every=3) == [2, 4, 1, 3, 5]


def test_a_loop_that_the_job_itself_tries_again_is_not_taken_as_done():
    failures = [3]

    def job(run, do):
        for _ in range(2):
            with suppress(ConnectionError):
                for group in run.iterate(Group.objects):
                    if failures == [group.pk]:
                        raise ConnectionError(failures.pop())
                    do(group.pk)
                return

    assert work_done(job, crash_every=3) == [1, 2, 1, 3, 4, 5]


def test_the_cursor_remembers_only_so_many_loops(monkeypatch):
    monkeypatch.setattr(iteration, "MOST_LOOPS", 2)
    with running() as run:
        for pk in range(1, 6):
            list(run.iterate(Group.objects.filter(pk=pk)))
    assert list(run.cursor["iterate"]["loops"].values()) == [[4, 1], [5, 1]]


def test_rows_may_be_deleted_changed_and_added_on_the_way():
    def job(run, do):
        for group in run.iterate(Group.objects.filter(name__startswith="group")):
            do(group.pk)
            if group.pk == 1:
                Group.objects.create(pk=6, name="group 6")
            if group.pk % 2:
                group.delete()
            else:
                Group.objects.filter(pk=group.pk).update(name=f"done {group.pk}")

    assert work_done(job, crash_every=2) == [1, 2, 3, 4, 5, 6]


def test_a_row_that_a_join_repeats_is_done_once(groups):
    for name in "abc":
        User.objects.create(username=name).groups.set(groups[:2])
    with running() as run:
        assert [g.pk for g in run.iterate(Group.objects.filter(user__isnull=False))] == [1, 2]


@pytest.mark.parametrize("model", [Session, DBTaskResult])
def test_keys_may_be_text_or_uuids(model):
    now = timezone.now()
    Session.objects.bulk_create(Session(key, "", now) for key in "cab")
    DBTaskResult.objects.bulk_create(DBTaskResult(args_kwargs={}, run_after=now) for _ in "abc")
    keys = list(model.objects.order_by("pk").values_list("pk", flat=True))
    done = work_done(lambda run, do: [do(row.pk) for row in run.iterate(model.objects)], 1)
    assert (done, len(done)) == (keys, 3)


def test_progress_counts_the_rows_of_earlier_runs_too(node, as_job):
    def job():
        for group in current_run().iterate(Group.objects.all()):
            if group.pk == 2 * current_run().attempt:
                raise RuntimeError

    entry = Entry.objects.create(
        name="e", schedule="@yearly", retries=2, retry_delay=0, **as_job(job)
    )
    entry.run_now()
    node.tick()
    assert [run.progress for run in entry.runs.order_by("pk")] == [
        {"done": done, "total": 5, "note": "groups"} for done in (1, 3, 5)
    ]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (lambda: [1, 2], "takes a queryset"),
        (lambda: Group.objects.all()[:2], "slice"),
        (lambda: Group.objects.union(Group.objects.all()), "union"),
        (lambda: Group.objects.values("name"), "model instances"),
    ],
)
def test_what_has_no_order_by_key_is_refused(rows, cause):
    with running() as run, pytest.raises(TypeError, match=cause):
        run.iterate(rows())
