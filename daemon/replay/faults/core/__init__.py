"""At least three forms of every kind, healthy look-alikes, and decoys."""
