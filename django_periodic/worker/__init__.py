"""Decides which runs may start, and carries them out."""
