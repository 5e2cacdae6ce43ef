"""What napari offers besides the docks: the reader, the samples and the demo."""
