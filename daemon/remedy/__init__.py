"""Journals, rechecks, applies and measures a fix, then keeps or undoes it. It knows no cause kind."""
