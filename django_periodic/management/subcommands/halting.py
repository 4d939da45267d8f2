"""`periodic halt`, `unhalt` and `adopt`, which decide whether any node may start anything."""

from argparse import ArgumentParser
from typing import Any

from django_periodic import clock, halt, unhalt
from django_periodic.core.conf import get_settings
from django_periodic.core.schedulers import require_database_scheduler
from django_periodic.core.wording import counted, show
from django_periodic.management.subcommands import Subcommand, arguments
from django_periodic.management.subcommands.terminal import write_lines
from django_periodic.models import Halt, Node
from django_periodic.models.stoppages import current_stoppages, unused_queue_warning
from django_periodic.store.database import environment


class HaltAll(Subcommand):
    name = "halt"
    help = "Have no node start anything. Runs that have started go on, and no entry is changed."

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("--reason", default="", metavar="TEXT", help="Shown in the admin.")
        arguments.add_end_flags(parser, "End the halt")
        parser.add_argument("--queue", metavar="NAME", help="Stop only this queue.")
        arguments.add_json_flag(parser)

    def handle(self, **options: Any) -> None:
        halt(options["reason"], until := arguments.read_end(options), queue := options["queue"])
        if options["json"]:
            self.write_json({"halted": True, "until": until, **({"queue": queue} if queue else {})})
        else:
            newest, *others = Halt.objects.in_force(clock.now()).order_by("-id") or [None]
            write_lines(self.stdout, [str(newest or "The halt has ended already.")])
            write_lines(self.stdout, (f"Also in force: {other}" for other in others))
        write_lines(
            self.stderr, filter(None, [Node.objects.halt_warning(), unused_queue_warning(queue)])
        )


class Unhalt(Subcommand):
    name = "unhalt"
    help = "End every halt. Waiting runs start, and each entry's catch_up decides on the rest."

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("--queue", metavar="NAME", help="End only the halts of this queue.")
        arguments.add_json_flag(parser)

    def handle(self, **options: Any) -> None:
        was_halted = unhalt(queue := options["queue"])
        if options["json"]:
            self.write_json({"unhalted": was_halted})
            return
        none = f"There was no halt of the queue {show(queue)}." if queue else "There was no halt."
        write_lines(self.stdout, ["The halt has ended." if was_halted else none])
        write_lines(self.stdout, (f"{each.effect} yet. {each}" for each in current_stoppages()))


class Adopt(Subcommand):
    name = "adopt"
    help = "Take a copied database over for this ENVIRONMENT, and revoke the runs that it holds."

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("--paused", action="store_true", help="Also pause every entry.")
        parser.add_argument(
            "--force", action="store_true", help="Even from nodes that are ticking."
        )
        arguments.add_json_flag(parser)

    def handle(self, **options: Any) -> None:
        require_database_scheduler("Environments")
        own = get_settings().environment
        done = environment.adopt(own, paused=options["paused"], force=options["force"])
        if options["json"]:
            self.write_json({"environment": own, **done._asdict()})
        elif done.previous == own:
            write_lines(
                self.stdout, [f"It belongs to {show(own)} already, so nothing was changed."]
            )
        else:
            owner = f"the environment {show(own)}" if own else "no environment"
            revoked = counted(done.revoked, "waiting run", "waiting runs")
            paused = f", and paused {counted(done.paused, 'entry', 'entries')}" * options["paused"]
            lines = [f"The database now belongs to {owner}. Revoked {revoked}{paused}."]
            write_lines(self.stdout, lines + [f"{s.effect} yet. {s}" for s in current_stoppages()])
