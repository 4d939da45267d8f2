"""Sources are read into a `Reading`, which `plan` reviews and `writing` stores."""
