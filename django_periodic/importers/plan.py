"""Compares a source with the stored entries, and decides what to write."""

import json
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import islice
from typing import Any, Protocol, TypeVar

from django.db import IntegrityError, transaction

from django_periodic.core.policies import POLICY_FIELDS
from django_periodic.core.tags import tag
from django_periodic.core.times import default_timezone
from django_periodic.core.validation import ENTRY_FIELDS, validate_entry
from django_periodic.core.wording import show
from django_periodic.importers.calendars import CalendarPlan, plan_calendars
from django_periodic.importers.chains import order_chains
from django_periodic.importers.exports import entry_to_json, without_blanks
from django_periodic.importers.source import Candidate, ImportAction, ImportProblem, ParsedSource
from django_periodic.importers.validator import CandidateValidator
from django_periodic.models import Entry
from django_periodic.models.entry import EDITABLE_FIELDS
from django_periodic.models.routing import primary

#: Marks the entries that an import paused, apart from those that the source had disabled.
PAUSE_REASON = "imported"
_PAUSED_VALUES = {"enabled": False, "pause_reason": PAUSE_REASON, "paused_until": None}
BATCH_SIZE = 500

T = TypeVar("T")


class Progress(Protocol):
    """A callable that yields the items it is given, and reports how far the stage has got."""

    def __call__(self, stage: str, items: Sequence[T]) -> Iterable[T]: ...


@dataclass(frozen=True)
class ImportOptions:
    paused: bool = False
    overwrite: bool = False


@dataclass
class ImportStep:
    """What an import does with one candidate."""

    action: ImportAction
    candidate: Candidate
    #: Each field that differs from the stored entry's, with its old and new value as JSON.
    changes: dict[str, tuple[Any, Any]] = field(default_factory=dict)


@dataclass
class ImportPlan:
    """The steps of an import, with its problems, notes and the names that settings must list."""

    steps: list[ImportStep]
    problems: list[ImportProblem]
    notes: list[str]
    unlisted: Mapping[str, set[str]]
    calendars: CalendarPlan


def batches(items: Iterable[T]) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(islice(rest, BATCH_SIZE)):
        yield batch


def make_plan(parsed: ParsedSource, options: ImportOptions, progress: Progress) -> ImportPlan:
    """Validate the candidates and compare them with the stored entries. Nothing is stored."""
    calendars = plan_calendars(parsed, options.overwrite)
    validator = CandidateValidator(parsed, calendars.calendars)
    candidates = list(validator.valid_candidates(progress("Checked", parsed.candidates)))
    candidates += _accept_invalid_but_unchanged(validator)
    steps = list(_compare(progress("Compared", candidates), options))
    new = [step.candidate.fields["name"] for step in steps if step.action == ImportAction.CREATE]
    clashes = _clashing_names(new) if new else {}
    for step in steps:
        where = step.candidate.where
        if other := clashes.get(step.candidate.fields["name"]):
            cause = f"name: This database cannot tell it from {show(other)}; rename one of them."
            validator.problems.append(ImportProblem(where, cause))
        elif step.action == ImportAction.DIFFERS:
            cause = (
                f"An entry named {show(step.candidate.fields['name'])} exists and differs "
                f"({'; '.join(describe_changes(step, show))}); pass --overwrite to replace it."
            )
            validator.problems.append(ImportProblem(where, cause))
    steps = [step for step in steps if step.candidate.fields["name"] not in clashes]
    steps = _parents_first(steps, validator.problems)
    problems = [*calendars.problems, *validator.problems]
    notes = parsed.notes if steps or problems else [*parsed.notes, "Found no entries."]
    return ImportPlan(steps, problems, notes, validator.unlisted, calendars)


def _parents_first(steps: list[ImportStep], problems: list[ImportProblem]) -> list[ImportStep]:
    """Sort the steps, and turn those with an unknown parent or in a cycle into problems."""
    by_name = {step.candidate.fields["name"]: step for step in steps}
    depths, refused = order_chains(
        {
            name: step.candidate.fields["schedule"]
            for name, step in by_name.items()
            if step.action in (ImportAction.CREATE, ImportAction.OVERWRITE)
        }
    )
    for name, cause in refused.items():
        problems.append(ImportProblem(by_name[name].candidate.where, f"schedule: {cause}"))
    kept = [step for step in steps if step.candidate.fields["name"] not in refused]
    return sorted(kept, key=lambda step: depths.get(step.candidate.fields["name"], 0))


def describe_changes(step: ImportStep, quote: Callable[[Any], str]) -> list[str]:
    return [f"{name}: {quote(old)} -> {quote(new)}" for name, (old, new) in step.changes.items()]


def _accept_invalid_but_unchanged(validator: CandidateValidator) -> list[Candidate]:
    """Return the invalid candidates that equal a stored entry, and turn their problems into notes.

    They need no write, so they need not stop the import.
    """
    accepted = {}
    for name, row in _stored(validator.invalid).items():
        if (candidate := validator.invalid.get(name)) is None or row.pop("retired"):
            continue
        exported, given = without_blanks(entry_to_json(row)), without_blanks(candidate.fields)
        if exported.keys() == given.keys() and all(
            _comparable(exported[key]) == _comparable(tag(given[key])) for key in given
        ):
            candidate.fields = row | {"timezone": row["timezone"] or default_timezone()}
            accepted[candidate.where] = candidate
    for problem in validator.problems:
        if problem.where in accepted:
            accepted[problem.where].notes.append(problem.cause)
    validator.problems = [
        problem for problem in validator.problems if problem.where not in accepted
    ]
    return list(accepted.values())


def _stored(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    rows = Entry.objects.using(primary()).values("retired", *EDITABLE_FIELDS)
    return {row["name"]: row for batch in batches(names) for row in rows.filter(name__in=batch)}


def _compare(candidates: Iterable[Candidate], options: ImportOptions) -> Iterator[ImportStep]:
    """Yield each candidate's step, holding only one batch of the stored entries at a time."""
    for batch in batches(candidates):
        names = (name for each in batch for name in (each.fields["name"], each.former_name))
        stored = _stored(filter(None, names))
        yield from (_step(candidate, stored, options) for candidate in batch)


def _step(
    candidate: Candidate, stored: Mapping[str, dict[str, Any]], options: ImportOptions
) -> ImportStep:
    values = candidate.fields
    former = stored.get(candidate.former_name or "")
    if former and all(
        former[key] == values[key] for key in ("job", "args", "schedule", "timezone")
    ):
        values["name"] = former["name"]
    row = stored.get(values["name"])
    if candidate.backend_if_new:
        values["backend"] = candidate.backend_if_new
        if row and _can_keep_backend(row["backend"], values):
            values["backend"], values["options"] = row["backend"], row["options"]
    if options.paused and values["enabled"]:
        candidate.fields = values | _PAUSED_VALUES
    if row is None:
        return ImportStep(ImportAction.CREATE, candidate)
    changes = _changes(row, candidate.fields)
    if changes and options.paused and not _changes(row, values):  # it has been resumed since
        candidate.fields, changes = values, {}
    if not changes:
        return ImportStep(ImportAction.UNCHANGED, candidate)
    action = ImportAction.OVERWRITE if options.overwrite else ImportAction.DIFFERS
    return ImportStep(action, candidate, changes)


def _can_keep_backend(backend: str, values: Mapping[str, Any]) -> bool:
    """Whether the stored backend suits the source's policies. A thread takes no new timeout."""
    fields = {name: values[name] for name in ENTRY_FIELDS} | {"backend": backend}
    return validate_entry(fields)[1].keys().isdisjoint(POLICY_FIELDS)


def _changes(row: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    old = entry_to_json(row) | {"retired": row["retired"]}
    new = entry_to_json(values) | {"retired": False}
    return {
        name: (old[name], new[name])
        for name in new
        if _comparable(old[name]) != _comparable(new[name])
    }


def _comparable(value: Any) -> Any:
    """Return a value in a form in which equal JSON compares as equal.

    Plain comparison would be wrong: Python takes true for 1, and PostgreSQL returns 1e30 as a whole
    number.
    """
    if not value or not isinstance(value, list | dict):
        return value

    def number(text: str) -> tuple[Decimal]:
        return (Decimal(text),)

    return json.loads(json.dumps(value), parse_int=number, parse_float=number)


def _clashing_names(new_names: Sequence[str]) -> dict[str, str]:
    """Map each new name to another name that the database cannot tell it from, if there is one.

    Some collations ignore case and accents, so names that look alike are tried in a transaction
    that is rolled back.
    """
    alias = primary()
    names = [*Entry.objects.using(alias).values_list("name", flat=True), *new_names]
    folded = {name: _fold(name) for name in names}
    uses = Counter(folded.values())
    similar = [name for name in new_names if uses[folded[name]] > 1]
    clashes = {}
    with transaction.atomic(alias):
        for name in similar:
            try:
                with transaction.atomic(alias):
                    Entry.objects.using(alias).bulk_create([Entry(name=name)])
            except IntegrityError:
                clashes[name] = Entry.objects.using(alias).get(name=name).name
        transaction.set_rollback(True, alias)
    return clashes


def _fold(name: str) -> str:
    letters = unicodedata.normalize("NFKD", name.casefold().rstrip())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))
