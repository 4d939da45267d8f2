"""`periodic import`, which creates entries from another scheduler or from an export."""

import re
import sys
from argparse import SUPPRESS, ArgumentParser
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from django.core.management.base import CommandError

from django_periodic.importers import report
from django_periodic.importers.beat_rows import rows_from_dumps, rows_from_tables
from django_periodic.importers.celery_beat import read_celery_beat
from django_periodic.importers.celery_schedule import read_celery_schedule
from django_periodic.importers.cron_dialects import DIALECTS
from django_periodic.importers.crontab import CrontabFormat, read_crontab
from django_periodic.importers.exports import read_export
from django_periodic.importers.files import read_document
from django_periodic.importers.plan import PAUSE_REASON, ImportOptions, ImportPlan, make_plan
from django_periodic.importers.source import ParsedSource
from django_periodic.importers.writing import write_plan
from django_periodic.management.subcommands import Subcommand

T = TypeVar("T")

_PROGRESS_EVERY = 2000
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_FILE_HELP = '"-" is standard input'
_FLAGS = {
    "--dry-run": "Show each entry, its next times and what would change; write nothing.",
    "--paused": f'Pause what is written, with the reason "{PAUSE_REASON}".',
    "--overwrite": "Replace existing entries and calendars that differ.",
    "--skip-invalid": "Import the rest when some entries have problems.",
    "--json": "Report as JSON.",
}


class Import(Subcommand):
    name = "import"
    help = "Bring entries over from django-celery-beat, Celery, a crontab or an export."

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        sources = parser.add_subparsers(dest="source", required=True)
        beat = sources.add_parser("celery-beat", help="django-celery-beat's tables or dumps")
        beat.add_argument("files", nargs="*", metavar="FILE", help=f"from dumpdata; {_FILE_HELP}")
        beat.add_argument("--database", default="default", help="The alias that has its tables.")
        sources.add_parser("celery", help="the Celery app's beat_schedule")
        crontab = sources.add_parser("crontab", help="lines that run manage.py or django-admin")
        crontab.add_argument("file", metavar="FILE", help=_FILE_HELP)
        crontab.add_argument("--system", action="store_true", help="Lines have a user column.")
        crontab.add_argument("--timezone", help="The zone of cron's machine; default TIME_ZONE.")
        crontab.add_argument(
            "--cron",
            choices=DIALECTS,
            help="The cron that ran it; they read some lines differently.",
        )
        export = sources.add_parser("json", help='what "periodic export" wrote')
        export.add_argument("file", metavar="FILE", help=_FILE_HELP)
        for flag, text in _FLAGS.items():
            parser.add_argument(flag, action="store_true", help=text)
            for source in sources.choices.values():
                source.add_argument(flag, action="store_true", default=SUPPRESS, help=text)

    def handle(self, **options: Any) -> None:
        self.verbosity = options["verbosity"]
        import_options = ImportOptions(paused=options["paused"], overwrite=options["overwrite"])
        plan = make_plan(self._read(options), import_options, self._progress)
        is_refused = bool(plan.problems) and not options["skip_invalid"]
        is_written = not is_refused and not options["dry_run"]
        if is_written:
            write_plan(plan, self._progress)

        if options["json"]:
            self.write_json({"written": is_written, **report.report_json(plan)})
        else:
            if options["dry_run"] or is_written:
                self._print(report.calendar_lines(plan))
            for step in plan.steps:
                if options["dry_run"] or self.verbosity > 1:
                    self._print(report.preview_lines(step, plan))
                elif is_written:
                    self._print(report.written_lines(step))
            self._print(report.advice_lines(plan))
            if not is_refused:
                self._print(f"Left out {problem}" for problem in plan.problems)
                outcome = "Imported" if is_written else "Dry run, nothing written"
                self._print([f"{outcome}: {report.summary(plan)}."])
            if is_written:
                self._print(report.resume_advice(plan))
        if is_refused:
            raise CommandError(_refusal(plan))

    def _read(self, options: dict[str, Any]) -> ParsedSource:
        stdin = options.get("stdin") or sys.stdin
        match options["source"]:
            case "celery":
                return read_celery_schedule()
            case "celery-beat" if options["files"]:
                documents = [read_document(path, stdin) for path in options["files"]]
                return read_celery_beat(self._progress("Read", rows_from_dumps(documents)))
            case "celery-beat":
                return read_celery_beat(
                    self._progress("Read", rows_from_tables(options["database"]))
                )
            case "crontab":
                form = CrontabFormat(options["system"], options["timezone"], options["cron"])
                lines = read_document(options["file"], stdin).text.split("\n")
                return read_crontab(self._progress("Read", lines), form)
            case _:
                return read_export(read_document(options["file"], stdin))

    def _progress(self, stage: str, items: Sequence[T]) -> Iterator[T]:
        for done, item in enumerate(items, 1):
            yield item
            if self.verbosity and done % _PROGRESS_EVERY == 0:
                self.stderr.write(f"{stage} {done:,} of {len(items):,}", style_func=str)

    def _print(self, lines: Iterable[str]) -> None:
        """Write lines, escaping what the terminal cannot show or would act on.

        This is needed because the lines hold names that come from files.
        """
        encoding = getattr(self.stdout, "encoding", None) or "utf-8"
        for line in lines:
            line = _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", line)
            self.stdout.write(line.encode(encoding, "backslashreplace").decode(encoding))


def _refusal(plan: ImportPlan) -> str:
    problems = "".join(f"\n  {problem}" for problem in plan.problems)
    return f"Nothing was written. Mend these, or pass --skip-invalid to import the rest:{problems}"
