"""The `periodic` and `runbeat` commands."""
