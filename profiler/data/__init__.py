"""Where data comes from, what it looked like while it was right, and what is unusual about it now."""
