"""Wrong data in a dairy co-operative's milk collection and payment pipeline, written blind to the diagnosis."""
