"""Recipes for the shipped weights and for the paper's models."""
