"""The benchmark's faults, a package for each batch."""
