"""An app of jobs that were written to own their process."""

import gc

gc.set_threshold(700)  # as in most projects, where the tests' own settings have raised it
