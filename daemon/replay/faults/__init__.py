"""The benchmark's faults, in a folder for each topic and a module for each kind."""
