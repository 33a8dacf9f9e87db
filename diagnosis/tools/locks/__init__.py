"""Lock waits and deadlocks."""
