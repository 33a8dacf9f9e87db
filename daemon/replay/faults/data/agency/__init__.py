"""Wrong data in the warehouse of an agency that sells interpreting by telephone and video."""
