"""Which relations and columns each one is made from."""
