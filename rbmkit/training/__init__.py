"""What the training of all models shares: the loop, the learners and their optimisers."""
