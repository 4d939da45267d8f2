"""Settings for the suite, and for the processes that it starts.

TEST_DATABASE_URL picks the server. A started process gets its database, and whatever else its
test wants changed, as JSON in TEST_SETTINGS.
"""

import gc
import json
import os
import tempfile
from pathlib import Path

import environ

gc.set_threshold(50_000)  # by default, collecting takes a seventh of the suite's time

_database = environ.Env.db_url_config(os.environ.get("TEST_DATABASE_URL", "sqlite://:memory:"))
# One database for each pytest process; on SQLite a file, so that other processes can open it.
_name = f"periodic_test_{os.getpid()}"
if "sqlite" in _database["ENGINE"]:
    _name = str(Path(tempfile.gettempdir(), f"{_name}.sqlite3"))
DATABASES = {"default": {**_database, "TEST": {"NAME": _name}}}

SECRET_KEY = "for tests only"
ALLOWED_HOSTS = ["127.0.0.1", "localhost", "testserver"]
TIME_ZONE = "UTC"
ROOT_URLCONF = "tests.project.urls"
STATIC_URL = "/static/"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_periodic",
    "django_tasks_db",
    "tests.project",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
PERIODIC = {"COMMANDS": ["clearsessions", "check"]}

globals().update(json.loads(os.environ.get("TEST_SETTINGS", "{}")))
