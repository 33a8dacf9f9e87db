"""Throwaway PostgreSQL servers, and the clients that keep them busy."""
