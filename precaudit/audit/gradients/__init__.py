"""What a narrow format does to training: gradients, the loss scale, and updates."""
