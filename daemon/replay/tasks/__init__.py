"""What a run plays: the suites, task files, and tasks from a dbt project's history."""
