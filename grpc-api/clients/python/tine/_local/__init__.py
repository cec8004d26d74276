"""This host's files, as calls read and write them. All of it blocks."""
