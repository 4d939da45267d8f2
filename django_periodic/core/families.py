"""A declaration with `for_each`, which stands for one entry for each object."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any
from uuid import UUID

from django.db import router
from django.db.models import Manager, Model, QuerySet
from django.db.models.base import ModelBase
from django.db.models.query import ModelIterable
from django.utils.module_loading import import_string

from django_periodic.core.tuning import BATCH_ROWS
from django_periodic.core.validation import InvalidFieldsError, clean_entry
from django_periodic.core.wording import show
from django_periodic.schedules import parent_in

Key = int | str | UUID


@dataclass(frozen=True, kw_only=True)
class FamilyDeclaration:
    """What code says of a family. Its members are named after it, as in "digest:7"."""

    #: The clean fields that its members share. The key goes before these `args`.
    template: Mapping[str, Any]
    for_each: Callable[[], Any]
    fields: Callable[[Any], Any] | None
    aliases: tuple[str, ...]

    @property
    def name(self) -> str:
        return str(self.template["name"])

    @property
    def names(self) -> tuple[str, ...]:
        """Every name under which its members may be stored."""
        return self.name, *self.aliases

    def batches(self) -> Iterator[list[Any]]:
        """Yield the objects a batch at a time, so that they are never all in memory."""
        source = self._source()
        if _can_be_filtered(source):
            page = source = source.order_by("pk")
            while batch := list(page[:BATCH_ROWS]):
                yield batch
                page = source.filter(pk__gt=batch[-1].pk)
            return
        objects = source.iterator(BATCH_ROWS) if isinstance(source, QuerySet) else iter(source)
        while batch := list(islice(objects, BATCH_ROWS)):
            yield batch

    def find(self, key: Key) -> list[Any]:
        """Return the object with this key as `for_each` gives it, if it still does."""
        if _can_be_filtered(source := self._source()):
            return list(source.filter(pk=key)[:1])
        return list(islice((each for each in source if str(key_of(each)) == str(key)), 1))

    def own_fields(self, obj: Any) -> dict[str, Any]:
        """Return the fields in which this object's entry differs from the template."""
        own = self.fields(obj) if self.fields else {}
        if not isinstance(own, Mapping):
            raise ValueError(f"fields gave {show(own)}, and not a dict of entry fields.")
        for name in own.keys() & {"name", "job"}:
            raise InvalidFieldsError({name: "It is the family's, so fields cannot give it."})
        return dict(own)

    def member(self, key: Key, own: Mapping[str, Any], families: Collection[str]) -> dict[str, Any]:
        """Return the clean fields of one member. It runs after its namesake in another family."""
        given = {**self.template, **own, "name": f"{self.name}:{key}"}
        if (parent := parent_in(given["schedule"])) in families:
            given["schedule"] = f"after {parent}:{key}"
        return clean_entry(with_key(given, key))

    def _source(self) -> Any:
        source = self.for_each()
        source = source.all() if isinstance(source, Manager) else source
        if isinstance(source, QuerySet):  # a replica that lags would have members retired
            return source.using(source._db or router.db_for_write(source.model))  # type: ignore[attr-defined]
        if isinstance(source, str | bytes) or not hasattr(source, "__iter__"):
            raise TypeError(f"for_each gave {show(source)}, and not a queryset or a list of keys.")
        return source


def _can_be_filtered(source: Any) -> bool:
    if not isinstance(source, QuerySet) or source._iterable_class is not ModelIterable:
        return False
    return not (source.query.is_sliced or source.query.combinator or source.query.distinct_fields)


def key_of(obj: Any) -> Key:
    """Return an instance's primary key, or a plain key as it is."""
    key = obj.pk if isinstance(obj, Model) else obj
    if isinstance(key, bool) or not isinstance(key, Key) or key == "":
        what = f"The primary key {show(key)}" if isinstance(obj, Model) else show(key)
        raise ValueError(f"{what} is not a whole number, a text or a UUID, so it cannot be a key.")
    return key


def with_key(fields: Mapping[str, Any], key: Key) -> dict[str, Any]:
    """Return the fields with the key as the first argument. Bad `args` stay for the validator."""
    args = fields.get("args") or ()
    return {**fields, "args": [key, *args] if isinstance(args, list | tuple) else args}


def parse_function(value: Any, example: str, arguments: int) -> Callable[..., Any]:
    """Return `for_each` or `fields`. In settings either may be a dotted path."""
    try:
        function = import_string(value) if isinstance(value, str) else value
    except ImportError as error:
        raise ValueError(f"{show(value)} cannot be imported: {error}.") from None
    if isinstance(function, ModelBase) or not callable(function):  # its repr might make a query
        kind = "model" if isinstance(function, ModelBase) else type(function).__name__
        raise ValueError(f"It must be a function, such as {example}, not a {kind}.")
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # some built-in functions have none
        return function  # type: ignore[no-any-return]
    try:
        signature.bind(*[None] * arguments)
    except TypeError:
        takes = "one argument" if arguments else "no argument"
        raise ValueError(f"It must take {takes}, as {example} does.") from None
    return function  # type: ignore[no-any-return]
