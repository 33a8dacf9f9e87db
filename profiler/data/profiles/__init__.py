"""What is kept of a relation, to compare it with later."""
