"""Runs operations on a real home, interrupts them, and compares what is left with a model."""
