"""What faults are built from: tables, traffic, standbys, measurements and patterns of harm."""
