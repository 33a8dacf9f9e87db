"""The tree search. It knows no cause kind and no tool."""
