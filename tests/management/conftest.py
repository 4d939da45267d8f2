import io
import json
from typing import NamedTuple

from django.core.management import CommandError, call_command


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def periodic(*arguments):
    out, err = io.StringIO(), io.StringIO()
    try:
        call_command("periodic", *map(str, arguments), stdout=out, stderr=err)
    except CommandError as error:
        return Outcome(error.returncode, out.getvalue(), f"{err.getvalue()}{error}")
    return Outcome(0, out.getvalue(), err.getvalue())
