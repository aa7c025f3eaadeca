"""The `meshnode` command line."""

COMPLETION_VARIABLE = "_MESHNODE_COMPLETE"
"""The scripts of `meshnode completion` set this variable when they ask for suggestions."""
