"""PyTorch's OpInfo samples through the backend of torch.compile, against eager."""
