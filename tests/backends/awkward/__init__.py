"""An app of jobs that were written to own their process."""
