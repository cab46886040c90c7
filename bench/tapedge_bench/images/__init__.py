"""The image classifier against the weld paper's peers."""
