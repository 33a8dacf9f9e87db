"""Decides whether SQL that we did not write may be planned or run.

READ ONLY is no boundary: a function can still drop a slot or reset statistics inside it.
"""
