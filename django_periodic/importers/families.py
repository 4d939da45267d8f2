"""Keeps an imported entry in its family, so that it is retired when its object has gone."""

from collections.abc import Iterable
from typing import Any

from django_periodic.core.declarations import declared_families
from django_periodic.core.families import FamilyDeclaration
from django_periodic.core.payloads import storable_text
from django_periodic.core.validation import MAX_NAME_LENGTH
from django_periodic.core.wording import show, suggest
from django_periodic.errors import ConfigurationError
from django_periodic.importers.source import Candidate
from django_periodic.store.database.families import note_declared

#: The columns that an export gives a member, beside its editable fields.
MEMBER_COLUMNS = ("family", "family_key")


def membership_problems(candidate: Candidate) -> dict[str, str]:
    """Return the problem with each of the candidate's `MEMBER_COLUMNS`, if it has any."""
    if not candidate.membership:
        return {}
    name, key = map(candidate.membership.get, MEMBER_COLUMNS)
    if not (isinstance(key, str) and 0 < len(key) <= MAX_NAME_LENGTH and storable_text(key) == key):
        return {"family_key": f'{show(key)} is not a key. Write it as text, such as "7".'}
    try:
        if _declaration(name):
            return {}
    except ConfigurationError as error:
        return {"family": f"This project's declarations must be mended first: {error}"}
    return {
        "family": f"This project declares no family named {show(name)}. Deploy its code first, or "
        'remove "family" and "family_key" to import an ordinary entry.'
        f"{suggest(str(name), declared_families())}"
    }


def note_families(candidates: Iterable[Candidate]) -> None:
    """Give these candidates' families their rows, since no node may have seen them yet."""
    for name in {each.membership["family"] for each in candidates if each.membership}:
        if family := _declaration(name):
            note_declared(family)


def _declaration(name: Any) -> FamilyDeclaration | None:
    return next((each for each in declared_families().values() if name in each.names), None)
