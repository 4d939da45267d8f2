"""An app that only started nodes install, so that its jobs stay out of other tests."""
