"""A fix as data: its action, and how to measure whether it helped."""
