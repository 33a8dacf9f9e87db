"""One module for each kind of root cause. None imports another."""
