"""Every query that the scheduler makes."""
