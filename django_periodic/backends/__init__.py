"""Where runs execute. `core/backends.py` lists the backends and what each can do."""
