"""Microscopy files in, OME-TIFF and OME-Zarr out."""
