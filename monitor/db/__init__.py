"""The watching role's connections, and what is read or checked through them."""
