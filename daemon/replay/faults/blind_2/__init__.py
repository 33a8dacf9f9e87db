"""Faults of a carrier, a multi-tenant service and a telemetry service, written without sight of the diagnosis."""
