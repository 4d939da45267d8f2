import argparse
from pathlib import Path

from django.core.management import BaseCommand


class Touch(argparse.Action):
    def __call__(self, parser, namespace, value, option_string=None):
        Path(value).write_text("")


def emptied(path):
    Path(path).write_text("")
    return path


class Command(BaseCommand):
    def add_arguments(self, parser):
        parser.add_argument("--out", type=argparse.FileType("w"))
        parser.add_argument("--log", type=argparse.FileType("w"), default="precious.txt")
        parser.add_argument("--own-type", type=emptied)
        parser.add_argument("--own-action", action=Touch)
        parser.add_argument("--count", type=int)
        parser.add_subparsers().add_parser("to").add_argument("file", type=argparse.FileType("w"))

    def handle(self, out, **options):
        with out:
            out.write("dumped")
