"""Where the log goes, in `runbeat` and in its child processes."""

import logging
import sys
from dataclasses import dataclass
from logging.handlers import WatchedFileHandler

from django_periodic.backends.capture import CaptureHandler


@dataclass(frozen=True)
class LogSetup:
    """What the flags ask for. A project's own LOGGING stands wherever they are silent."""

    level: str | None = None
    file: str | None = None

    def apply(self) -> None:
        global applied
        applied = self
        root, ours = logging.root, logging.getLogger("django_periodic")
        root_has_handlers = any(not isinstance(h, CaptureHandler) for h in root.handlers)
        if self.file or not (root_has_handlers or ours.handlers):
            handler = (
                WatchedFileHandler(self.file, encoding="utf-8", errors="backslashreplace")
                if self.file
                else logging.StreamHandler(sys.__stderr__)
            )
            handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
            (root if ours.propagate else ours).addHandler(handler)
        if self.level or ours.level == logging.NOTSET:
            ours.setLevel(self.level or logging.INFO)
        if not root_has_handlers:
            root.setLevel(self.level or logging.INFO)


#: What this process applied, for its children to apply too.
applied: LogSetup | None = None
