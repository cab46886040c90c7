"""The PyTorch networks, their training kernels, and their translation to and from graphs."""
