"""Holds a node's outcomes until they are stored, and decides which transaction stores them."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from django_periodic.engine.runs import Outcome
from django_periodic.store.base import StoreContext
from django_periodic.store.database import outcomes
from django_periodic.store.database.batches import BatchSize
from django_periodic.store.database.second_connection import SecondConnection


class OutcomeBuffer:
    """An outcome stays here until its commit is certain, so an outage loses none."""

    def __init__(self, context: StoreContext) -> None:
        self._context, self._size = context, BatchSize()
        self._second = SecondConnection(context)
        #: The outcomes, by the ids of their runs.
        self.unsaved: dict[int, Outcome] = {}
        #: Those of them that the second connection is storing just now.
        self.on_second_connection: Sequence[Outcome] = ()

    def add(self, added: Iterable[Outcome]) -> None:
        self.unsaved |= {outcome.run.id: outcome for outcome in added}

    def batch_for_claim(self, now: datetime) -> Sequence[Outcome]:
        """Return the outcomes that a claim is to write, which is all of them or none.

        A large batch goes to the second connection, and more than one batch is stored here and now.
        """
        waiting = list(self.unsaved.values())
        if len(outcomes.first_batch(waiting, self._size.bytes)) < len(waiting):
            if self.save():
                self._context.wake()
        elif self._second.take(waiting, now):
            self.on_second_connection = waiting
        else:
            return waiting
        return ()

    def note_commit(self, batch: Sequence[Outcome], receipt: outcomes.Receipt) -> None:
        for outcome in batch:
            del self.unsaved[outcome.run.id]
        self.add(receipt.deferred)

    def save(self) -> bool:
        """Store them all, and return whether some run may start because of that."""
        made_work = self.await_second_connection()
        waiting = list(self.unsaved.values())
        while batch := outcomes.first_batch(waiting, self._size.bytes):
            with self._size.adapting():
                receipt = outcomes.store(batch, self._context.clock.now())
            self.note_commit(batch, receipt)
            waiting, made_work = waiting[len(batch) :], made_work or receipt.made_work
        return made_work

    def await_second_connection(self) -> bool:
        """Wait until its batch is stored, and return whether some run may start because of that."""
        receipt, self.on_second_connection = self._second.finish(), ()
        for outcome in receipt.stored:
            del self.unsaved[outcome.run.id]
        return receipt.made_work

    def close_second_connection(self) -> None:
        self._second.close()
