"""Arrow columns to tensors and back."""
