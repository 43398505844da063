"""Pictures as pixel tensors."""
