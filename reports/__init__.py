"""Reports: the incident record, and its Markdown report."""
