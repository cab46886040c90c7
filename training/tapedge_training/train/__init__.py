"""`tapedge train`: from labelled taps or images to a validated model file."""
