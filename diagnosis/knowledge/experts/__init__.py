"""Who knows what, and how they work together on one incident."""
