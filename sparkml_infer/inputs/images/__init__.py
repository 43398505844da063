"""Image files, as pixel tensors."""
