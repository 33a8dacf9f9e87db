"""The frozen tasks, with their manifest, and the losses of self-play."""
