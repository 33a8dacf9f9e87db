"""Runs: the command line, the configuration, the service, the incident store and the remedy."""
