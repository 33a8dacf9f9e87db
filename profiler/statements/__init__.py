"""What a statement names, and the form in which it can be planned."""
