"""How a definition differs from its earlier versions."""
