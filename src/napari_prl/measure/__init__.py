"""Profiles, peaks and regions, with intervals from the joint posterior."""
