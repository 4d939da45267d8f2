"""A small Django project that every release can run, since it uses only the public API.

Each release has a `tests` package of its own, so this one is copied out and imported as `shop`.
"""
