"""Read-only tools. A package is a category, a module is a tool, and a function is an API."""
