"""Dead rows and transaction IDs that vacuum does not clean up."""
