"""Tools for wrong data: they follow a failing check up its lineage, and test the suspects."""
