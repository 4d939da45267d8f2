"""What this machine allows, whatever the scheduler."""
