"""Simulated specimens, motion and detectors, whose truth is known."""
