"""What an alert is about, and whether the readings show it."""
