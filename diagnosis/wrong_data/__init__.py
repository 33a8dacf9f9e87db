"""What the pipeline causes share: trials, the choice among them, and the repair that each one earns."""
