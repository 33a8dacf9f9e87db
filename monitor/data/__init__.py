"""Data checks and dbt projects."""
