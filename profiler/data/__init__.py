"""Where data comes from, what it looked like while it was right, and its anomalies now."""
