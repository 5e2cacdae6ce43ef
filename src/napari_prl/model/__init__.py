"""The two generators, their posterior, their losses and the model file."""
