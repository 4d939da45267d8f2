"""Values and decisions that need no database."""
