"""What faults are built from: tables, traffic, replicas, gauges and patterns of harm."""
