import json
import os
from pathlib import Path

import django_periodic

# Every process checks this, down to the children of the process backend.
_imported_from = Path(django_periodic.__file__).parents[1]
assert _imported_from.samefile(os.environ["TEST_RELEASE_FOLDER"]), (
    f"django_periodic comes from {_imported_from}, not from {os.environ['TEST_RELEASE_FOLDER']}"
)

SECRET_KEY = "for tests only"
TIME_ZONE = "UTC"
INSTALLED_APPS = ["django_periodic", "shop"]

globals().update(json.loads(os.environ["TEST_SETTINGS"]))
