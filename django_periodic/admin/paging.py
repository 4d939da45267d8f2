"""Pagination that never counts a whole table."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from django.core.paginator import Page, Paginator
from django.db.models import QuerySet

if TYPE_CHECKING:
    _Paginator = Paginator[Any]
else:
    _Paginator = Paginator

MOST_COUNTED = 10_000
_MOST_FETCHED_BY_KEY = 900


class CappedPaginator(_Paginator):
    """A paginator that counts and pages through only the first `MOST_COUNTED` rows."""

    object_list: QuerySet[Any]

    @cached_property
    def _keys(self) -> list[int]:
        return list(self.object_list.order_by().values_list("pk", flat=True)[: MOST_COUNTED + 1])

    @property
    def is_capped(self) -> bool:
        return len(self._keys) > MOST_COUNTED

    @cached_property
    def count(self) -> int:
        return min(len(self._keys), MOST_COUNTED)

    @property
    def rows(self) -> QuerySet[Any]:
        """The matching rows. A few are fetched by key, to avoid searching the table again."""
        if len(self._keys) > _MOST_FETCHED_BY_KEY:
            return self.object_list.all()
        return self.object_list.filter(pk__in=self._keys)

    def page(self, number: int | str) -> "Page[Any]":
        if isinstance(number, int):  # deleting or editing a row may have emptied the last page
            number = min(number, self.num_pages)
        number = self.validate_number(number)
        start = (number - 1) * self.per_page
        return Page(self.rows[start : start + self.per_page], number, self)
