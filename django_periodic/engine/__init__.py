"""Pure decisions about runs and entries. Nothing here queries, waits or starts anything."""
