"""Throwaway servers, and the faults that are put into them. Only the command line may import this."""
