"""What is known about diagnosing, as data, and its retrieval."""
