"""Wrong data in a pipeline of tables and views."""
