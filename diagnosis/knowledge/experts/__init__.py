"""The experts: each is a group of related chunks, with the tools that they use."""
