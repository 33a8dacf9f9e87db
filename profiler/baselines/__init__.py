"""What is usual for a metric or a statement."""
