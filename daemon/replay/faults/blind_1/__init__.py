"""The first batch of faults written without sight of the diagnosis code."""
