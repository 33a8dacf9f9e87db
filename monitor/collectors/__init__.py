"""One collector for each thing observed."""
