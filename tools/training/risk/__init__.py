"""Training and evaluation of the risk model, which combines RF, contrast and MRI."""
