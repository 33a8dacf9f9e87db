"""incidents.db, and the other files of the state folder."""
