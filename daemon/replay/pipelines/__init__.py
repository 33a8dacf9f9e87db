"""Generated pipelines, and the operators that damage them. None of this uses pgmedic's own lineage code."""
