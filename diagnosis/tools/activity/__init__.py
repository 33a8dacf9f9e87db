"""Who is connected, and who waits for whom."""
