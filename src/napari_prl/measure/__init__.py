"""Measurements, with intervals from the fitted noise and from the joint posterior."""
