import traceback

import pytest

from django_periodic.core.tracebacks import exception_in
from django_periodic.models import Entry
from tests.management.conftest import periodic
from tests.project.jobs import fail, functions


def raised(exception, cause=None):
    try:
        raise exception from cause
    except BaseException as caught:
        return caught


def noted(exception):
    exception.add_note("in row 7")
    return exception


MEMBERS = [raised(KeyError("a"), raised(OSError("hidden"))), ValueError("b\n  ^")]
CASES = [
    (
        ValueError("no such column\nLINE 1: SELECT x\n      ^\n"),
        "ValueError: no such column LINE 1: SELECT x",
    ),
    (raised(KeyError("last"), raised(OSError("first\nof two"))), "KeyError: 'last'"),
    (raised(KeyError("last"), raised(ExceptionGroup("g", MEMBERS))), "KeyError: 'last'"),
    (SyntaxError("bad", ("f.py", 1, 2, "a b")), "SyntaxError: bad"),
    (noted(TimeoutError()), "TimeoutError in row 7"),
    (
        RuntimeError("It said:\nTraceback (most recent call last):\n  x\nOSError: y"),
        "RuntimeError: It said: Traceback (most recent call last): x OSError: y",
    ),
    (
        ExceptionGroup("g", MEMBERS),
        "ExceptionGroup: g (2 sub-exceptions): KeyError: 'a'; ValueError: b",
    ),
    (
        raised(ExceptionGroup("g", [raised(ExceptionGroup("h", [OSError("c")]))]), OSError("d")),
        "ExceptionGroup: g (1 sub-exception): ExceptionGroup: h (1 sub-exception); OSError: c",
    ),
]


@pytest.mark.parametrize(("exception", "expected"), CASES)
def test_the_cause_is_the_exception_and_its_message(exception, expected):
    text = "".join(traceback.format_exception(raised(exception, exception.__cause__)))
    assert exception_in(text) == expected


@pytest.mark.parametrize("lines", [300, 30_000])
def test_a_long_message_does_not_hide_its_exception(node, lines):
    functions.append(lambda: fail("sold out" + "\nrow" * lines))
    entry = Entry.objects.create(name="e", job="call_function", args=[-1], schedule="manual")
    entry.run_now()
    node.tick()
    functions.pop()
    assert "RuntimeError: sold out row row" in periodic("history").out
