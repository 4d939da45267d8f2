"""Imports entries from other schedulers and from exports.

A reader turns a source into a `ParsedSource`. Then `plan` validates it and compares it with the
stored entries, and `writing` stores the changes.
"""
