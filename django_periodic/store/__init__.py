"""Where a scheduler keeps its entries and runs: in memory, in a shelve file or in the tables."""
