"""What raw pixels need before the network: a survey of the plane, padding, hot pixels."""
